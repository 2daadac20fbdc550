"""Targets as lines: a table with a header, or `node:pid` on each line."""

import csv
import re
from collections.abc import Iterator
from itertools import dropwhile

from fleetprof.cli.inputs.targets_fields import (
    SPLIT_IT,
    Entry,
    bad_input,
    clean,
    columns_of,
    quoted,
    split_pair,
)

# A space stands for any run of blanks, as in the output of `column -t`.
_DELIMITERS = ",;\t| "
_HEADER_LINES = 200
_MAX_COLUMNS = 500
_NAMES_PID = re.compile(r"p\W?i\W?d|process", re.IGNORECASE)
_COMMENT = re.compile(r"\s*\"?(?:#|//)")
_TRAILING_COMMENT = re.compile(r"\s#.*")
# A line of only delimiters, or the line under a Markdown table's header.
_NO_CONTENT = re.compile(r"[\s,;|\"':=+-]*")
# A node and a pid. A first column with one colon is itself a `node:pid`; an IPv6 address has more colons.
_TWO_COLUMNS = re.compile(r"([^\s,;|:]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:]*)[\s,;|]+([^\s,;|:]+)")
# Under the limit of the csv module.
_MAX_LINE = 100_000
_MAX_LINES = 200_000
# Longer than any node:pid, and short enough that no pattern here is slow on it.
_MAX_PAIR = 300


def table_entries(text: str) -> Iterator[Entry]:
    if text.count("\n") > _MAX_LINES:
        raise bad_input(None, f"it has more than {_MAX_LINES:,} lines.", SPLIT_IT)
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE:
            raise bad_input(number, f"it is longer than {_MAX_LINE:,} characters.")
    header = _find_header(lines)
    return _rows(lines, *header) if header else _pairs(lines)


def _is_skipped(line: str) -> bool:
    return bool(_COMMENT.match(line) or _NO_CONTENT.fullmatch(clean(line)))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_header(cells: list[str]) -> bool:
    columns = columns_of(cells[:_MAX_COLUMNS])
    return "pid" in columns and len(columns) > 1


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The header's index and its delimiter. Titles and notes may come before it."""
    candidates = [
        (index, line) for index, line in enumerate(lines[:_HEADER_LINES]) if _NAMES_PID.search(clean(line))
    ]
    # A title or a comment may contain the words node and pid, so such lines are tried last.
    for commented, delimiters in ((False, _DELIMITERS[:-1]), (False, " "), (True, _DELIMITERS[:-1])):
        for index, line in candidates:
            if bool(_COMMENT.match(line)) != commented and not (line.startswith(("#,", "#;", "#\t"))):
                continue
            for delimiter in delimiters:
                if not _is_header(cells := _cells(line, delimiter)):
                    continue
                first = next((below for below in lines[index + 1 :] if not _is_skipped(below)), None)
                doubtful = commented or delimiter == " "
                if not doubtful or first is None or len(_cells(first, delimiter)) >= len(cells):
                    return index, delimiter
    return None


def _rows(lines: list[str], header_index: int, delimiter: str) -> Iterator[Entry]:
    for number, line in enumerate(lines[:header_index], 1):
        if not _is_skipped(line) and re.fullmatch(r"[^\s,;|]+[:,;|\t][0-9]+", line.strip()):
            yield Entry(number, {"problem": f"{quoted(line)} looks like a target, but is above the header."})
    header = _cells(lines[header_index], delimiter)
    columns = _columns(header_index + 1, header)
    for number, cells in _records(lines, header_index + 1, delimiter):
        # Concatenated files repeat their header, perhaps in another order.
        if not any(map(str.isdigit, cells)) and _is_header(cells):
            header, columns = cells, _columns(number, cells)
        elif delimiter != " " and any(map(clean, cells[len(header) :])) and _may_have_shifted(cells, columns):
            yield Entry(
                number, {"problem": f"it has {len(cells)} columns, and the header has {len(header)}."}
            )
        else:
            present = {field: cells[at] for field, at in columns.items() if at < len(cells)}
            yield Entry(number, {field: _TRAILING_COMMENT.sub("", cell) for field, cell in present.items()})


def _may_have_shifted(cells: list[str], columns: dict[str, int]) -> bool:
    """A stray delimiter is harmless in a note after the columns that are read, unless it split the pid."""
    last = max(columns.values())
    return last >= len(columns) or clean(cells[last + 1])[:1].isdigit()


def _columns(number: int, header: list[str]) -> dict[str, int]:
    columns = columns_of(header)
    for field, positions in columns.items():
        if len(positions) > 1:
            raise bad_input(number, f"the header has {len(positions)} {field} columns.", "Keep one of them.")
    return {field: positions[0] for field, positions in columns.items()}


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each record with the number of its first line. A quoted cell may span several lines."""
    index = start
    while index < len(lines):
        number, line, length = index + 1, lines[index], 1
        if not _is_skipped(line):
            cells = _cells(line + "\n", delimiter)
            if cells and cells[-1].endswith("\n"):
                cells, length = _multiline_record(lines, index, delimiter)
            yield number, cells
        index += length


def _multiline_record(lines: list[str], index: int, delimiter: str) -> tuple[list[str], int]:
    """Parses strictly. Otherwise an unclosed quote would hide the targets below it, up to the next quote."""
    rest = (lines[at] + "\n" for at in range(index, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        raise bad_input(index + 1, "a quote is opened and not closed.", "Close it, or remove it.") from None


def _pairs(lines: list[str]) -> Iterator[Entry]:
    """Without a header: `node:pid`, or just those two columns."""
    content = (
        (number, clean(_TRAILING_COMMENT.sub("", line)).strip(",;| \t"))
        for number, line in enumerate(lines, 1)
        if not _is_skipped(line)
    )
    for position, (number, line) in enumerate(dropwhile(lambda pair: _is_title(pair[1]), content)):
        if position == 0:
            _refuse_incomplete_header(number, line)
        if len(line) > _MAX_PAIR:
            yield Entry(number, {"problem": f"{quoted(line)} is not node:pid."})
        elif columns := _TWO_COLUMNS.fullmatch(line):
            yield Entry(number, {"node": columns[1], "pid": columns[2]})
        else:
            yield Entry(number, split_pair(line) or {"problem": f"{quoted(line)} is not node:pid."})


def _is_title(line: str) -> bool:
    """True only if it can't be a mistyped target: the text `node:pid`, or words that don't end in a pid."""
    if len(line) > _MAX_PAIR:
        return False
    if _is_header(line.split(":")):
        return True
    return " " in line and not re.search(r"[,;|\t]|^\S+\s*:|^\S+\s+\S*[0-9]\S*$|:\s*[0-9]+$", line)


def _refuse_incomplete_header(number: int, line: str) -> None:
    cells = re.split(r"[,;|\t]", line)
    if any(clean(cell).isdigit() for cell in cells):
        if len(cells) > 2:
            raise bad_input(number, f"it has {len(cells)} columns, and no header says which is which.")
    elif columns := columns_of(cells):
        lacking = "node_id or ip" if "pid" in columns else "pid"
        raise bad_input(number, f"the header {quoted(line)} has no {lacking} column.")
