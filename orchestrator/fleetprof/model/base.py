"""Types that requests and records share."""

import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from fleetprof.common.globs import has_wildcard

Status = Literal["queued", "running", "finished", "failed", "cancelled"]
FINAL_STATUSES = frozenset({"finished", "failed", "cancelled"})
# The start of a record's id, which is a UUID.
ID_PREFIX = re.compile(r"[0-9a-f][0-9a-f-]{0,34}")
_MAX_FIELDS = 100
_MAX_WILDCARDS = 32


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _few_wildcards(globs: list[str]) -> list[str]:
    if sum(map(has_wildcard, globs)) > _MAX_WILDCARDS:
        raise ValueError(f"at most {_MAX_WILDCARDS} may have wildcards")
    return globs


def _is_plain_name(name: str) -> str:
    plain = name.isascii() and name.translate(str.maketrans("", "", "._-")).isalnum()
    if not (plain and name[0].isalnum()):
        raise ValueError("should be ASCII letters and digits, with any `.`, `_` and `-` after the first")
    return name


def few_items(limit: int) -> BeforeValidator:
    """Refuses a long mapping before its items are checked. Before pydantic 2.12, `fail_fast` can't."""

    def check(given: object) -> object:
        if isinstance(given, dict) and len(given) > limit:
            raise ValueError(f"should have at most {limit:,} items, not {len(given):,}")
        return given

    return BeforeValidator(check)


Numeric = BeforeValidator(_not_boolean)
Pid = Annotated[int, Field(ge=1, le=2**31 - 1), Numeric]
NodeId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]*$", max_length=253)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=253)]
# Of a rule or a recorder.
RuleName = Annotated[str, StringConstraints(max_length=56), AfterValidator(_is_plain_name)]
Globs = Annotated[list[Name], Field(max_length=1000, fail_fast=True), AfterValidator(_few_wildcards)]
LabelKey = Annotated[str, StringConstraints(pattern=r"^[^=\x00-\x1f]+$", max_length=128)]
Labels = Annotated[
    dict[LabelKey, Annotated[str, StringConstraints(max_length=256)]], Field(max_length=32), few_items(32)
]


class Request(BaseModel):
    """Describing each error takes time, so collections stop at their first and the fields are limited."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, given: object) -> object:
        if isinstance(given, dict) and len(given) > _MAX_FIELDS:
            raise ValueError(f"there are {len(given):,} fields, far more than are known")
        return given
