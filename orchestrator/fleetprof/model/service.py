"""The service's version, limits and capture switch."""

from pydantic import BaseModel

from fleetprof.model.base import Request
from fleetprof.model.tokens import TokenInfo


class ServiceInfo(BaseModel):
    version: str
    captures_enabled: bool
    limits: dict[str, float]
    # The caller's token.
    token: TokenInfo


class CaptureSwitch(Request):
    enabled: bool
