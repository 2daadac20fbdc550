"""Access tokens, and the audit log of what was done with them."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from fleetprof.model.base import Labels, Request
from fleetprof.model.kinds import KINDS, Kind

Role = Literal["read", "profile", "admin", "agent"]
TokenName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]*$", max_length=64)]


class TokenRequest(Request):
    name: TokenName
    role: Role
    labels: Labels = Field({}, description="Only nodes with these labels. The values are globs.")
    kinds: Annotated[list[Kind], Field(max_length=len(KINDS), fail_fast=True)] = Field(
        [], description="Only these kinds."
    )

    @model_validator(mode="after")
    def _limits_can_hold(self) -> Self:
        if self.role == "admin" and (self.labels or self.kinds):
            raise ValueError("an admin token can't be limited, since it could make itself another")
        if self.role == "agent" and self.kinds:
            raise ValueError("an agent's kinds are limited on the node, with --allow-kind")
        return self


class TokenInfo(BaseModel):
    name: str
    role: str
    labels: dict[str, str] = {}
    kinds: list[str] = []
    created_at: datetime | None = None


class NewToken(TokenInfo):
    """The reply to creating a token, which is the only time that its secret is shown."""

    token: str


class AuditEntry(BaseModel):
    time: datetime
    by: str
    action: str
    # A profiling_id, a batch_id, or the name of a token, rule or node.
    subject: str = ""
    kind: str | None = None
    node_id: str | None = None
    pid: int | None = None
    detail: str = ""
