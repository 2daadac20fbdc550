"""The API's settings."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import DEFAULT_PORT
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Host
from fleetprof.model.options import MIN_DURATION
from fleetprof.profile.size_limits import MAX_RESULT_BYTES, MAX_UNPACKED_BYTES
from fleetprof.runtime.settings import CaFile, ListenerSettings
from fleetprof.store.connection import RedisUrl


def _is_token(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise ValueError("should be one word of ASCII, such as `openssl rand -hex 32` prints")
    return token


def _is_site(url: str) -> str:
    if url and not url.startswith(("http://", "https://")):
        raise ValueError("should begin with http:// or https://")
    return url.rstrip("/")


Token = Annotated[str, AfterValidator(_is_token), Field(repr=False)]


class ApiSettings(ListenerSettings):
    """The HTTP API: takes requests, keeps their records, and renders their results."""

    redis_url: RedisUrl
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The HTTP port.")
    listen_fd: int | None = Field(None, description="An inherited socket to serve on, instead of --port.")
    public_url: Annotated[str, AfterValidator(_is_site)] = Field(
        "", description="The address that links begin with. Default: the one that each request used."
    )
    admin_token: Token = Field("", description="The first admin token. Prefer the variable to the flag.")
    agent_token: Token = Field("", description="The first agent token. Prefer the variable to the flag.")
    read_token: Token = Field("", description="A token with the role `read`, as for Prometheus.")
    agent_ca_file: CaFile | None = Field(None, description="PEM certificates to verify agents with.")
    agent_tls_name: Host | None = Field(
        None, description="The name in every agent's certificate. Default: each agent's address."
    )
    agent_timeout: float = Field(3, gt=0, description="Seconds that an agent gets to list its processes.")
    rule_period: float = Field(3, ge=0.25, le=10, description="Seconds between checks of the rules.")
    watch_lag: float | None = Field(
        None, ge=0.01, le=3600, description="Profile this API when its event loop is this many seconds late."
    )
    disable_captures: bool = Field(False, description="Refuse all new captures. Results stay readable.")

    max_duration: float = Field(600, ge=MIN_DURATION, description="The longest capture, in seconds.")
    max_rate: int = Field(1000, ge=1, description="The highest rate, in samples a second.")
    max_targets: int = Field(10_000, ge=1, description="The most members that a batch may have.")
    max_queued: int = Field(100_000, ge=1, description="The most captures that may wait in the queue.")
    start_timeout: float = Field(
        600, gt=0, description="Seconds after which a capture that could have started fails."
    )
    max_result_bytes: int = Field(
        MAX_RESULT_BYTES, ge=1, le=500 * 2**20, description="The largest result, compressed."
    )
    retention: float = Field(7 * 86400, gt=0, le=3e9, description="Seconds that records and results last.")
    store_budget_bytes: int = Field(2**30, ge=1, description="Past this, the oldest results are evicted.")

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if self.admin_token and self.admin_token == self.agent_token:
            raise ValueError(
                "the admin token and the agent token must differ, or every node would be an admin"
            )
        if self.read_token and self.read_token in (self.admin_token, self.agent_token):
            raise ValueError("the read token must differ from the others")
        return self

    @property
    def max_body_bytes(self) -> int:
        """Room for a batch that names `max_targets` targets."""
        return max(2 * 2**20, 200 * self.max_targets)

    @property
    def max_unpacked_bytes(self) -> int:
        return max(MAX_UNPACKED_BYTES, 8 * self.max_result_bytes)

    def check_limits(self, options: dict[str, Any], field_format: str = "`{}`:") -> None:
        """Refuses capture options above this API's limits. `field_format` names the option in the message."""
        for name, limit, unit in (("duration", self.max_duration, "s"), ("rate", self.max_rate, "Hz")):
            if (options[name] or 0) > limit:
                raise FleetprofError(
                    ErrorCode.INVALID_REQUEST,
                    f"{field_format.format(name)} should be at most {limit:g} {unit}.",
                    f"Ask for less, or have the operator raise --max-{name}.",
                )
        if (seconds := (options["repeat"] - 1) * options["interval"]) > self.max_duration:
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"{field_format.format('repeat')} with this interval it would take {seconds:g} s, "
                f"and the limit is {self.max_duration:g} s.",
                "Ask for less, or have the operator raise --max-duration.",
            )

    @property
    def limits(self) -> dict[str, float]:
        names = [name for name in type(self).model_fields if name.startswith("max_")]
        names += ["max_body_bytes", "max_unpacked_bytes", "start_timeout", "retention", "store_budget_bytes"]
        return {name: getattr(self, name) for name in names}
