"""Printing one of the API's lists."""

import json
from collections.abc import Callable, Iterable, Sequence

from fleetprof.cli.output import terminal
from fleetprof.client.flows import Json


def print_page(
    page: Json,
    columns: Sequence[str],
    rows: Callable[[list[Json]], Iterable[Sequence[object]]],
    *,
    empty: str,
    as_json: bool,
    fields: str | None = None,
) -> None:
    """`empty` says what to do next when there are no items."""
    if as_json:
        terminal.print_json(page)
        return
    items = page["items"]
    if not items:
        terminal.note(empty, "")
    elif names := [name.strip() for name in (fields or "").split(",") if name.strip()]:
        terminal.table(
            [name.upper() for name in names], ([_cell(item[name]) for name in names] for item in items)
        )
    else:
        terminal.table(columns, rows(items))
    terminal.warn(page["warnings"])
    if page["next_cursor"]:
        terminal.note("There are more. Raise --limit to see them.")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
