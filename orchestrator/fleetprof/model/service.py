"""What a service says about itself."""

from pydantic import BaseModel

from fleetprof.model.base import Request
from fleetprof.model.tokens import TokenInfo


class ServiceInfo(BaseModel):
    version: str
    captures_enabled: bool
    limits: dict[str, float]
    # The token that asked.
    token: TokenInfo


class CaptureSwitch(Request):
    enabled: bool
