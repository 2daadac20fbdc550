"""Targets as lines: a table with a header, or `node:pid` on each line."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from fleetprof.client.targets_fields import (
    MAX_TARGETS,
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
_COMMENT = re.compile(r"\s*\"?(?:#|//)")
_TRAILING_COMMENT = re.compile(r"\s+#.*")
# Blank but for delimiters, or the rule under a Markdown table's header.
_NO_CONTENT = re.compile(r"[\s,;|\"':=+-]*")
_PAIR = re.compile(r"([^\s,;|]+?)[\s,;|]+([^\s,;|]+)")


def table_entries(text: str) -> list[Entry]:
    lines = text.split("\n")
    header = _find_header(lines)
    entries = _rows(lines, *header) if header else _pairs(lines)
    found = list(islice(entries, 2 * MAX_TARGETS + 1))
    if len(found) > 2 * MAX_TARGETS:
        raise bad_input(None, f"it has more than {MAX_TARGETS:,} targets.", "Split it, or use a selector.")
    return found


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
    columns = columns_of(cells)
    return "pid" in columns and len(columns) > 1


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The header's index and its delimiter. Titles and notes may stand above it."""
    candidates = [(index, line) for index, line in enumerate(lines[:_HEADER_LINES]) if "id" in line.lower()]
    # A title or a comment may well have the words node and pid in it, so it counts only as a last resort.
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
            yield Entry(
                number, {"problem": f"{quoted(line)} looks like a target, but stands above the header."}
            )
    header = _cells(lines[header_index], delimiter)
    columns = _columns(header_index + 1, header)
    for number, cells in _records(lines, header_index + 1, delimiter):
        # Files that were joined repeat their header, perhaps in another order.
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
    return last >= len(columns) or re.fullmatch(r"[0-9]{3}(\.0+)?", clean(cells[last + 1])) is not None


def _columns(number: int, header: list[str]) -> dict[str, int]:
    columns = columns_of(header)
    for field, positions in columns.items():
        if len(positions) > 1:
            raise bad_input(number, f"the header has {len(positions)} {field} columns.", "Keep one of them.")
    return {field: positions[0] for field, positions in columns.items()}


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line. A quoted cell may go on over several."""
    rest = enumerate(islice(lines, start, None), start + 1)

    def record_from(number: int, first: str) -> Iterator[str]:
        yield first + "\n"
        for _, line in rest:
            # Left alone, an unclosed quote would swallow the targets below it, up to the next quote.
            cells = line.split(delimiter)
            if len(cells) >= width and any(cell.strip('" ').isdigit() for cell in cells):
                break
            yield line + "\n"
        raise bad_input(number, "a quote is opened and not closed.", "Close it, or remove it.")

    width = len(_cells(lines[start - 1], delimiter))
    for number, line in rest:
        if _is_skipped(line):
            continue
        if delimiter == " ":
            yield number, line.split()
            continue
        try:
            yield (
                number,
                next(csv.reader(record_from(number, line), delimiter=delimiter, skipinitialspace=True)),
            )
        except csv.Error as error:
            raise bad_input(number, f"this is not valid CSV ({error}).") from None


def _pairs(lines: list[str]) -> Iterator[Entry]:
    """Without a header: `node:pid`, or just those two columns."""
    content = (
        (number, clean(_TRAILING_COMMENT.sub("", line)).strip(",;| \t"))
        for number, line in enumerate(lines, 1)
        if not _is_skipped(line)
    )
    for position, (number, line) in enumerate(content):
        if position == 0 and _is_title(line):
            continue
        columns = _PAIR.fullmatch(line) if not re.search(r":\s|\s:", line) else None
        if columns and not re.search(r":[0-9]+$", columns[1] if columns[1].count(":") == 1 else ""):
            yield Entry(number, {"node": columns[1], "pid": columns[2]})
        else:
            yield Entry(number, split_pair(line) or {"problem": _not_a_pair(line, position)})


def _is_title(line: str) -> bool:
    """Only what can't be a mistyped target: `node:pid` itself, or several words that don't end in a pid."""
    if _is_header(line.split(":")):
        return True
    return " " in line and not re.search(r"[,;|\t]|^\S+\s*:|^\S+\s+\S*[0-9]\S*$|:\s*[0-9]+$", line)


def _not_a_pair(line: str, position: int) -> str:
    if position == 0 and re.search(r"[,;|\t]", line):
        return f"{quoted(line)} is not a header with the columns node_id (or ip) and pid."
    return f"{quoted(line)} is not node:pid."
