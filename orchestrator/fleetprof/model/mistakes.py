"""Says what is wrong with a request that fails its checks."""

import difflib
from collections.abc import Sequence
from typing import Any

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import BatchRequest, ProfileRequest, Selector

_KNOWN_FIELDS = sorted({*ProfileRequest.model_fields, *BatchRequest.model_fields})
_MISTAKES_SHOWN = 5


def invalid(errors: Sequence[Any]) -> FleetprofError:
    mistakes = [_describe(error) for error in errors[:_MISTAKES_SHOWN]]
    if len(errors) > len(mistakes):
        mistakes.append(f"and {len(errors) - len(mistakes):,} more")
    return FleetprofError(
        ErrorCode.INVALID_REQUEST,
        "; ".join(mistakes) + ".",
        "Correct the request. /api/v1/openapi.json describes every field.",
    )


def _describe(error: Any) -> str:
    source, *path = error["loc"] or ["body"]
    if source not in ("body", "query", "path", "header"):
        path.insert(0, source)
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']}, at character {path[0] if path else 0}"
    if not path and error["type"] != "value_error":
        return "The body should be one JSON object"
    name = shorten(printable(".".join(map(str, path))), 100)
    if error["type"] == "extra_forbidden":
        hint = _hint(path) if source == "body" else ""
        return f"`{name}` is not a known {'parameter' if source == 'query' else 'field'}{hint}"
    message = printable(error["msg"].removeprefix("Value error, ").removeprefix("Input "))
    return f"`{name}`: {message}" if name else message


def _hint(path: list[object]) -> str:
    name = str(path[-1])[:100]
    if len(path) == 1 and name in Selector.model_fields:
        return " (it goes inside a batch's `selector`)"
    near = difflib.get_close_matches(
        name, Selector.model_fields if path[0] == "selector" else _KNOWN_FIELDS, 1
    )
    return f" (did you mean `{near[0]}`?)" if near and near[0] != name else ""
