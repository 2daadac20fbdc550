"""The types of request fields that take a duration, a size or a share."""

from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, ValidationError, WrapValidator

from fleetprof.common.amounts import BYTES_PER_UNIT, format_seconds, parse_bytes, parse_seconds, parse_share

# By pydantic's name for each kind of limit.
_LIMIT_WORDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}


def _exact_seconds(seconds: float) -> str:
    """Always with the plain number, which is what a request's JSON takes."""
    return f"{format_seconds(seconds)} ({seconds:.0f} s)" if seconds >= 60 else f"{seconds:g} s"


def _exact_size(size: float) -> str:
    unit = next(
        unit for unit in ("TiB", "GiB", "MiB", "MB", "kB", "B") if size % BYTES_PER_UNIT[unit.lower()] == 0
    )
    return f"{size / BYTES_PER_UNIT[unit.lower()]:g} {unit}"


def _limits_in(format_limit: Callable[[float], str]) -> WrapValidator:
    def check(value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValidationError as invalid:
            for name, limit in invalid.errors()[0].get("ctx", {}).items():
                if name in _LIMIT_WORDS:
                    raise ValueError(f"should be {_LIMIT_WORDS[name]} {format_limit(limit)}") from None
            raise

    return WrapValidator(check)


# These give a broken limit with its unit. pydantic applies the limits of `name: Type = Field(...)` before the
# type's own validators. With a `Field` inside an annotation, put one of these after it.
IN_SECONDS = _limits_in(_exact_seconds)
IN_PERCENT = _limits_in("{:.0%}".format)

Seconds = Annotated[float, IN_SECONDS, BeforeValidator(parse_seconds)]
Bytes = Annotated[int, _limits_in(_exact_size), BeforeValidator(parse_bytes)]
Share = Annotated[float, BeforeValidator(parse_share)]
