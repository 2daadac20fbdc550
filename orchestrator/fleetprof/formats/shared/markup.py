"""Markdown escaping, so that text from a target is never read as markup."""

import html
import re
from collections.abc import Iterable

from fleetprof.common.text import printable

# An underscore inside a word is never markup, and names are easier to read with it left alone.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def prose(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(printable(text).strip(), quote=False))
    return _LIST_MARKER.sub(r"\1\\\2", escaped)


def bullets(title: str, items: list[str]) -> list[str]:
    return [f"**{title}**", "", *(f"- {prose(item)}" for item in items)] if items else []


def code(text: str) -> str:
    if not text:
        return ""
    fence = _fence(text, 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def code_block(lines: list[str]) -> list[str]:
    fence = _fence("\n".join(lines), 3)
    return [fence, *lines, fence] if lines else []


def row(cells: Iterable[str]) -> str:
    # A pipe ends a cell even inside a code span.
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row, so that it can't close its own fence."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
