"""Reading a file of targets, in whatever form a person or a program saved it."""

import re
from itertools import islice

from fleetprof.cli.inputs.decoding import decode
from fleetprof.cli.inputs.targets_fields import SPLIT_IT, Entry, bad_input, is_total, target_of
from fleetprof.cli.inputs.targets_json import json_entries, looks_like_json
from fleetprof.cli.inputs.targets_table import table_entries
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import format_bytes, printable
from fleetprof.model.requests import Target

MAX_BYTES = 32 * 2**20
# Ten times what a batch takes by default, since an operator can raise that.
MAX_TARGETS = 100_000

_MAX_PROBLEMS_SHOWN = 5
# Markdown fences around text that was copied from a chat or a ticket.
_FENCE = re.compile(r"^[ \t]*```[a-z]*[ \t]*$", re.MULTILINE)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet workbook or a zip file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x7fELF": "a program, not a text file",
}


def read_targets(data: bytes, name: str) -> list[Target]:
    """The file's targets, in order and without repeats. `name` is only for messages.

    Raises `RequestRefused` (`invalid_request`), naming the line, if any row is wrong.
    """
    name = "standard input" if name == "-" else printable(name)
    try:
        text = _text_of(data)
        found = json_entries(text) if looks_like_json(text) else table_entries(text)
        entries = list(islice(found, MAX_TARGETS + 1))
        if len(entries) > MAX_TARGETS:
            raise bad_input(None, f"it has more than {MAX_TARGETS:,} targets.", SPLIT_IT)
        return _targets(entries)
    except RequestRefused as error:
        raise RequestRefused(error.code, f"{name}: {error.detail}", error.remedy) from None


def _text_of(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise bad_input(None, f"it is larger than {format_bytes(MAX_BYTES)}.", SPLIT_IT)
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise bad_input(None, f"it is {what}.", "Save it as plain CSV.")
    # Node ids and pids are ASCII, so a wrong guess at a code page can change only the other columns.
    text, _ = decode(data)
    if "\x00\x00" in text:
        raise bad_input(None, "it is not a text file.", "Save it as CSV, in UTF-8.")
    # Single NULs are the padding of ASCII in UTF-16 that has no byte order mark.
    return _FENCE.sub("", text.replace("\x00", ""))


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
        if len(problems) > _MAX_PROBLEMS_SHOWN:
            break
    if problems:
        details = " Also ".join(problem.detail for problem in problems[:_MAX_PROBLEMS_SHOWN])
        more = " There are more." if problems[_MAX_PROBLEMS_SHOWN:] else ""
        raise bad_input(None, details + more, problems[0].remedy)
    if not targets:
        raise bad_input(None, "it has no targets.")
    return list({(target.node_id, target.ip, target.pid): target for target in targets}.values())
