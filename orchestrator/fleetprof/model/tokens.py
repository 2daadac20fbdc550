"""Access tokens."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, StringConstraints

from fleetprof.model.requests import Request

Role = Literal["read", "profile", "admin", "agent"]
TokenName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]*$", max_length=64)]


class TokenRequest(Request):
    name: TokenName
    role: Role


class TokenInfo(BaseModel):
    name: str
    role: str
    created_at: datetime | None = None


class NewToken(TokenInfo):
    """The only time that the token itself is shown."""

    token: str
