"""Printing one of the API's lists."""

import json
from collections.abc import Callable

from fleetprof.cli.output import terminal
from fleetprof.client.plain import Json


def print_page(
    page: Json,
    row: Callable[[Json], terminal.Row],
    empty: str,
    fields: str | None = None,
    total: int | None = None,
) -> None:
    """`empty` is the message for a page without items. With `fields`, those are the columns.

    With `--json`, it prints the page and ends the command.
    """
    terminal.finish_if_json(page)
    if not page["items"]:
        terminal.note(empty, "")
    elif names := [name.strip() for name in (fields or "").split(",") if name.strip()]:
        terminal.table({name.upper(): _cell(item[name]) for name in names} for item in page["items"])
    else:
        terminal.table(map(row, page["items"]))
    terminal.warn(page["warnings"])
    if page["next_cursor"]:
        more = f"These are {len(page['items']):,} of {total:,}." if total else "There are more."
        terminal.note(f"{more} Raise --limit to see {'the rest' if total else 'them'}.")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
