"""`fleetprof up`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetprof.cli.commands.open import announce_web_page
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import Terminated
from fleetprof.client import config
from fleetprof.common.network import DEFAULT_PORT


def _flag(name: str, help: str, **settings: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"FLEETPROF_{name.upper().replace('-', '_')}", help=help, **settings
    )


def up(
    data_dir: Annotated[
        Path | None, _flag("data-dir", "Where results and client.json are kept. Default: your data folder.")
    ] = None,
    port: Annotated[
        int | None,
        _flag("port", f"Default: the last one used, else {DEFAULT_PORT}, else a free one.", min=0, max=65535),
    ] = None,
    workers: Annotated[
        int, _flag("workers", "One is enough for thousands of captures at once.", min=0, max=64)
    ] = 1,
    allow_memory: Annotated[bool, _flag("allow-memory", "Let the local agent take memory profiles.")] = False,
    allow_locals: Annotated[bool, _flag("allow-locals", "Let its dumps show local variables.")] = False,
    no_agent: Annotated[bool, _flag("no-agent", "Run no agent on this machine.")] = False,
    host: Annotated[
        str, _flag("host", "Where the API listens. Beyond loopback needs TLS or --insecure.")
    ] = "127.0.0.1",
    public_url: Annotated[
        str, _flag("public-url", "The address that other machines reach it at.", show_default=False)
    ] = "",
    tls_cert: Annotated[Path | None, _flag("tls-cert", "A PEM certificate chain to serve TLS with.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its private key.")] = None,
    insecure: Annotated[bool, _flag("insecure", "Listen beyond loopback without TLS.")] = False,
) -> None:
    """Run a whole service here, in the foreground: Redis, the API, workers and an agent.

    The parts also read their own FLEETPROF_* variables, such as FLEETPROF_RETENTION and FLEETPROF_LABEL.

    Examples:
      fleetprof up --allow-memory
      fleetprof up --data-dir /shared/fleetprof --host 0.0.0.0 --insecure
    """
    from fleetprof.cli.local.service import Stack, StackOptions

    folder = (data_dir or config.data_dir()).expanduser().absolute()
    options = StackOptions(
        folder,
        port=port,
        workers=workers,
        agent=not no_agent,
        allow_memory=allow_memory,
        allow_locals=allow_locals,
        host=host,
        public_url=public_url,
        tls_cert=tls_cert,
        tls_key=tls_key,
        insecure=insecure,
    )
    with suppress(KeyboardInterrupt, Terminated), Stack(options) as stack:
        terminal.say(f"fleetprof is ready at {stack.address.url}", "bold")
        terminal.say(f"Its address and tokens are in {folder / config.CLIENT_FILE}")
        if folder != config.data_dir().absolute():
            terminal.say(
                f"For other commands to find it: export FLEETPROF_DATA_DIR={shlex.quote(str(folder))}"
            )
        announce_web_page(stack.address)
        terminal.say("Try `fleetprof ps`, then `fleetprof cpu --pid PID`. Ctrl-C stops it.")
        stack.supervise()
