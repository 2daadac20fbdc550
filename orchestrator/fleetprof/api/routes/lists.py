"""Helpers for list routes: strict query strings, `KEY=VALUE` filters, `fields` and paging."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, Field, StringConstraints
from starlette.responses import Response

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.text import shorten
from fleetprof.model.base import Request
from fleetprof.model.codes import ErrorCode
from fleetprof.model.records import Page

Item = TypeVar("Item", bound=BaseModel)
Text = Annotated[str, StringConstraints(max_length=1024)]


def _is_pair(text: str) -> str:
    if "=" not in text[1:]:
        raise ValueError(f"should be KEY=VALUE, not {shorten(text, 60)!r}")
    return text


Pairs = Annotated[list[Annotated[Text, AfterValidator(_is_pair)]], Field(max_length=32)]


def _is_package(text: str) -> str:
    if not all(map(str.isidentifier, text.split("."))):
        raise ValueError(f"should be a package's name as `import` takes it, not {shorten(text, 60)!r}")
    return text


Packages = Annotated[
    list[Annotated[Text, AfterValidator(_is_package)]],
    Field(max_length=32),
]


def as_mapping(pairs: Sequence[str]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in pairs)


class ListQuery(Request):
    fields: Text | None = Field(None, description="The fields to keep in each item, joined by commas.")
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: Text | None = Field(None, description="The `next_cursor` of the previous page.")


def json_response(model: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Skips FastAPI's second validation of the reply, which costs as much as building it."""
    return Response(model.model_dump_json(), status, headers, "application/json")


def page_response(
    model: type[Item],
    items: Sequence[Item],
    query: ListQuery,
    cursor: str | None,
    warnings: Sequence[Notice] = (),
) -> Response:
    wanted = [name.strip() for name in (query.fields or "").split(",") if name.strip()]
    for name in wanted:
        if name not in model.model_fields:
            detail = f"`fields`: these items have no field {shorten(name, 60)!r}."
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST, detail, f"They have: {', '.join(model.model_fields)}."
            )
    trimmed = [item.model_dump(include=set(wanted) or None) for item in items]
    return json_response(Page(items=trimmed, next_cursor=cursor, warnings=list(warnings)))


def page_of(
    model: type[Item],
    items: Sequence[Item],
    key: Callable[[Item], str],
    query: ListQuery,
    warnings: Sequence[Notice] = (),
) -> Response:
    """Pages by key rather than by offset, so that items that come and go don't shift the others."""
    rest = sorted((item for item in items if key(item) > (query.cursor or "")), key=key)
    cursor = key(rest[query.limit - 1]) if len(rest) > query.limit else None
    return page_response(model, rest[: query.limit], query, cursor, warnings)
