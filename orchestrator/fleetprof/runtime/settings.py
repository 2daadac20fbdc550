"""The settings that the API, the worker and the agent share, and reading them from flags or variables."""

import argparse
import json
import sys
import typing
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NoReturn, Self, TypeVar

from pydantic import AfterValidator, Field, FilePath, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fleetprof._version import __version__
from fleetprof.common.network import is_loopback
from fleetprof.common.text import printable
from fleetprof.common.tls import check_ca_file, server_context
from fleetprof.runtime.logs import set_up_logging

CaFile = Annotated[FilePath, AfterValidator(check_ca_file)]


class ServiceSettings(BaseSettings):
    """Each field is a flag, `--log-level`, and a variable, `FLEETPROF_LOG_LEVEL`. The flag wins."""

    model_config = SettingsConfigDict(env_prefix="FLEETPROF_", env_ignore_empty=True, enable_decoding=False)

    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="How much to log.")
    log_format: Literal["text", "json"] = Field("text", description="`text` or `json`, a line per event.")


class ListenerSettings(ServiceSettings):
    host: str = Field("127.0.0.1", description="Where to listen. Beyond loopback needs TLS or --insecure.")
    tls_cert: FilePath | None = Field(None, description="A PEM certificate chain to serve TLS with.")
    tls_key: FilePath | None = Field(None, description="The private key of --tls-cert.")
    insecure: bool = Field(False, description="Listen beyond loopback without TLS.")

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("--tls-cert and --tls-key go together")
        if self.tls_cert and self.tls_key:
            server_context(self.tls_cert, self.tls_key)
        if not (is_loopback(self.host) or self.tls_cert or self.insecure):
            raise ValueError(
                f"listening on {self.host} would send secrets over the network in the clear: "
                "give --tls-cert and --tls-key, or --insecure on a network that you trust"
            )
        return self


Settings = TypeVar("Settings", bound=ServiceSettings)


def split_list(value: object) -> object:
    """Reads a repeatable setting from its variable, where the items are a JSON array or joined by commas."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if isinstance(items := json.loads(value), list):
            return items
    return [item.strip() for item in value.split(",") if item.strip()]


def read_secret(path: Path) -> str:
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"can't read {path}: {error}") from error
    if not secret:
        raise ValueError(f"{path} is empty")
    return secret


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def load_settings(cls: type[Settings], program: str, argv: Sequence[str] | None = None) -> Settings:
    """Reads the settings and sets up logging, or exits with status 2 and the cause."""
    # Not pydantic-settings' CliSettingsSource: it splits the value of a repeatable flag at each comma, so
    # `--deny-command '*a,b*'` would become two other globs.
    parser = argparse.ArgumentParser(
        prog=program,
        description=cls.__doc__,
        epilog="Every flag is also a variable: --log-level is FLEETPROF_LOG_LEVEL.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    # A service's own flags first, then the shared ones.
    for name, field in sorted(cls.model_fields.items(), key=lambda f: f[0] in ListenerSettings.model_fields):
        text = field.description or ""
        if field.annotation is bool:
            parser.add_argument(flag_of(name), action=argparse.BooleanOptionalAction, help=text)
        elif typing.get_origin(field.annotation) is list:
            parser.add_argument(flag_of(name), action="append", help=f"{text} Repeatable.")
        else:
            shown = field.default not in (None, "") and not field.is_required() and not field.default_factory
            parser.add_argument(flag_of(name), help=f"{text} Default: {field.default}." if shown else text)
    try:
        settings = cls(**vars(parser.parse_args(argv)))
    except ValidationError as error:
        problems = [
            (f"{flag_of(str(item['loc'][0]))}: " if item["loc"] else "")
            + item["msg"].removeprefix("Value error, ")
            for item in error.errors()
        ]
        exit_with(program, "; ".join(problems), 2)
    set_up_logging(program, settings.log_level, as_json=settings.log_format == "json")
    return settings


def exit_with(program: str, message: str, status: int) -> NoReturn:
    print(f"{program}: {printable(message)}", file=sys.stderr)
    raise SystemExit(status)
