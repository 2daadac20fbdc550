"""Sections in Markdown. Text from a target is escaped, so that it is never read as markup."""

import html
import re
from collections.abc import Iterable

from fleetprof.common.text import printable
from fleetprof.formats.shared.layout import Row, Section, Statement, labelled
from fleetprof.formats.shared.wording import location

# What GitHub or a chat turns into a mention, a reference, an emoji or a link, with no markup around it.
LIVE_IN_CHAT = re.compile(
    r"@|[#!]\w|\bGH-\d|//|www\.|(?<![\w:]):[\w+-]++:|\w:[a-z][\w+-]*+:(?![\w:])|<!"
    r"|(?<![\w/.-])(?:[\w-]++\.)+(?:[a-z]{2}|com|net|org|edu|gov|biz|pro|web|xxx|aero|asia|coop|info|museum|name"
    r"|shop|app|dev|xyz|рф|xn--[\w-]++)(?![^\W_])",
    re.IGNORECASE,
)
# An underscore inside a word is never markup, and names are easier to read with it left alone.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def prose(text: str) -> str:
    """A backslash doesn't stop a mention or an automatic link, so such a word becomes code."""
    return _LIST_MARKER.sub(r"\1\\\2", " ".join(map(_inert, printable(text).strip().split(" "))))


def _inert(word: str) -> str:
    if LIVE_IN_CHAT.search(word):
        core = word.lstrip("(\"'").rstrip(")\"'.,:;")
        return word.replace(core, code(core), 1)
    return _MARKUP.sub(r"\\\g<0>", html.escape(word, quote=False))


def section_lines(section: Section) -> list[str]:
    """A list for statements, a table for rows, and a code block for anything else."""
    lines = [_item(entry) for entry in section.entries if isinstance(entry, Statement)]
    if rows := [entry for entry in section.entries if isinstance(entry, Row)]:
        columns = section.columns or ("share", "value", "name")
        alignment = "|--:" * (len(columns) - 1) + "|---|---|---|"
        lines = [_cells([*map(str.capitalize, columns), "Where", ""]), alignment]
        for row in rows:
            where = code(location(row.file, row.line))
            lines.append(_cells([*row.numbers, code(row.name), where, prose(row.note.removeprefix(", "))]))
    if text := [line for entry in section.entries if isinstance(entry, list) for line in entry]:
        fence = _fence("\n".join(text), 3)
        lines = [fence, *text, fence]
    return [f"**{prose(section.title)}**", "", *lines] if section.title and lines else lines


def _item(statement: Statement) -> str:
    step = f"Next: {code(statement.step.command)}" if statement.step else ""
    return " ".join(filter(None, ["-", prose(labelled(statement)), code(statement.source), step]))


def code(text: str) -> str:
    if not text:
        return ""
    fence = _fence(text, 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _cells(cells: Iterable[str]) -> str:
    # A pipe ends a cell even inside a code span.
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row, so that it can't close its own fence."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
