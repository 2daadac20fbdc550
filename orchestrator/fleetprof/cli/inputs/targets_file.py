"""Reading a file of targets, in whatever form a person or a program saved it."""

import codecs
import re
from itertools import islice

from fleetprof.cli.inputs.targets_fields import Entry, bad_input, is_total, target_of
from fleetprof.cli.inputs.targets_json import json_entries, looks_like_json
from fleetprof.cli.inputs.targets_table import table_entries
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import format_bytes, printable
from fleetprof.model.requests import Target

MAX_BYTES = 32 * 2**20
# Ten times what a batch takes by default, since an operator can raise that.
MAX_TARGETS = 100_000

_PROBLEMS_NAMED = 5
_SPLIT = "Split it, or use a selector."
# Around text that was copied from a chat or a ticket.
_FENCE = re.compile(r"^[ \t]*```[a-z]*[ \t]*$", re.MULTILINE)
# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet workbook or a zip file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"\x1f\x8b": "compressed with gzip",
}


def read_targets(data: bytes, name: str) -> list[Target]:
    """The file's targets, in order and each once. Its content tells its form; `name` is for messages.

    Raises `RequestRefused` (`invalid_request`), naming the line, if any row is wrong.
    """
    name = "standard input" if name == "-" else printable(name)
    try:
        text = _decode(data)
        found = json_entries(text) if looks_like_json(text) else table_entries(text)
        entries = list(islice(found, MAX_TARGETS + 1))
        if len(entries) > MAX_TARGETS:
            raise bad_input(None, f"it has more than {MAX_TARGETS:,} targets.", _SPLIT)
        return _targets(entries)
    except RequestRefused as error:
        raise RequestRefused(error.code, f"{name}: {error.detail}", error.remedy) from None


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise bad_input(None, f"it is larger than {format_bytes(MAX_BYTES)}.", _SPLIT)
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise bad_input(None, f"it is {what}.", "Save it as plain CSV.")
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    even, odd = data[:400:2].count(0), data[1:400:2].count(0)
    if encoding is None and max(even, odd) > len(data[:400]) / 4:
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    # Node ids and pids are ASCII. A legacy code page can only spoil other columns, or fail a check later.
    text = data.decode(encoding or "utf-8", "replace")
    # Joined files have marks in the middle, and old Windows tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a\x00")
    if "\x00" in text:
        raise bad_input(None, "it is not a text file.", "Save it as CSV, in UTF-8.")
    return _FENCE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def _targets(entries: list[Entry]) -> list[Target]:
    targets: list[Target] = []
    problems: list[RequestRefused] = []
    for entry in entries:
        if entry is entries[-1] and is_total(entry, targets):
            break
        try:
            targets.append(target_of(entry))
        except RequestRefused as problem:
            problems.append(problem)
        if len(problems) > _PROBLEMS_NAMED:
            break
    if problems:
        details = " Also ".join(problem.detail for problem in problems[:_PROBLEMS_NAMED])
        more = " There are more." if problems[_PROBLEMS_NAMED:] else ""
        raise bad_input(None, details + more, problems[0].remedy)
    if not targets:
        raise bad_input(None, "it has no targets.")
    return list({(target.node_id, target.ip, target.pid): target for target in targets}.values())
