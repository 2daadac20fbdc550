"""`fleetprof up`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetprof.cli.commands.open import announce_web_page
from fleetprof.cli.inputs.arguments import build_command
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import Terminated
from fleetprof.client import config
from fleetprof.common.network import DEFAULT_PORT
from fleetprof.model.kinds import KINDS
from fleetprof.model.options import OPTIONS, RECORDING, SOURCE


def _flag(name: str, help: str, **settings: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"FLEETPROF_{name.upper().replace('-', '_')}", help=help, **settings
    )


def _up(
    data_dir: Annotated[
        Path | None, _flag("data-dir", "Where results and client.json are kept. Default: your data folder.")
    ] = None,
    port: Annotated[
        int | None,
        _flag("port", f"Default: the last one used, else {DEFAULT_PORT}, else a free one.", min=0, max=65535),
    ] = None,
    workers: Annotated[
        int, _flag("workers", "How many. One can hold thousands of captures at once.", min=0, max=64)
    ] = 1,
    no_agent: Annotated[bool, _flag("no-agent", "Run no agent on this machine.")] = False,
    host: Annotated[
        str, _flag("host", "Where the API listens. Beyond loopback needs TLS or --insecure.")
    ] = "127.0.0.1",
    public_url: Annotated[
        str, _flag("public-url", "The address that other machines reach it at.", show_default=False)
    ] = "",
    tls_cert: Annotated[Path | None, _flag("tls-cert", "A PEM certificate chain to serve TLS with.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "The private key of --tls-cert.")] = None,
    insecure: Annotated[bool, _flag("insecure", "Listen beyond loopback without TLS.")] = False,
    **permissions: bool,
) -> None:
    """Run a whole service here, in the foreground: Redis, the API, workers and an agent.

    The parts also read their own FLEETPROF_* variables, such as FLEETPROF_RETENTION and FLEETPROF_LABEL.

    Examples:
      fleetprof up --allow-memory
      fleetprof up --data-dir /shared/fleetprof --host 0.0.0.0 --insecure
    """
    from fleetprof.cli.local.service import LocalService

    folder = (data_dir or config.data_dir()).expanduser().absolute()
    # The agent looks for prepared builds of memray in the data folder.
    agent_settings = {**permissions, "data_dir": folder}
    service = LocalService(
        folder, port, workers, not no_agent, agent_settings, host, public_url, tls_cert, tls_key, insecure
    )
    with suppress(KeyboardInterrupt, Terminated), service:
        terminal.say(f"fleetprof is ready at {service.address.url}", "bold")
        terminal.say(f"Its address and tokens are in {folder / config.CLIENT_FILE}")
        if folder != config.data_dir().absolute():
            terminal.say(
                f"For other commands to find it: export FLEETPROF_DATA_DIR={shlex.quote(str(folder))}"
            )
        announce_web_page(service.address)
        terminal.say("Try `fleetprof ps`, then `fleetprof cpu --pid PID`. Ctrl-C stops it.")
        service.supervise()


_PERMISSIONS = [row.permission for table in (KINDS, OPTIONS) for row in table.values() if row.permission]
_PERMISSIONS += [SOURCE, RECORDING]
up = build_command(
    _up,
    {
        each.setting: _flag(each.flag.lstrip("-"), f"Allow {each.subject.lower()} on the local agent.")
        for each in _PERMISSIONS
    },
)
