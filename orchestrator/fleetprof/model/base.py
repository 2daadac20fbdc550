"""Types that requests, records and summaries share."""

from typing import Literal

from pydantic import BaseModel

Kind = Literal["cpu", "wall", "gil", "stacks", "memory"]
Status = Literal["queued", "running", "finished", "failed", "cancelled"]
FINAL_STATUSES = frozenset({"finished", "failed", "cancelled"})


class Notice(BaseModel):
    """A warning: something that limits how far a result can be trusted."""

    code: str
    detail: str
