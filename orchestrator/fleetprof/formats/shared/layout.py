"""The parts of a result in words, and their layout in plain text: whole, or cut to a screen."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from operator import attrgetter
from typing import Literal, NamedTuple

from fleetprof.common.text import plural, printable, shorten
from fleetprof.formats.shared import wording
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import Member

# The CLI rewrites commands whose result or process won't last.
Command = Callable[[NextStep], str]
AS_IS: Command = attrgetter("command")
WIDTH = 80
_ROWS, _LIMIT_ROWS = 7, 2
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


class Statement(NamedTuple):
    role: Literal["answer", "finding", "outlier", "missing", "note", "warning"]
    text: str
    step: NextStep | None = None
    # The text of the line that it names.
    source: str = ""
    member: Member | None = None


class Row(NamedTuple):
    numbers: Sequence[str]
    name: str
    file: str = ""
    line: int = 0
    # Follows the name, so it starts with its own punctuation.
    note: str = ""
    value: float = 0.0
    share: float = 0.0


# A list is lines that are already laid out and printable, such as a stack.
Entry = Statement | Row | list[str]


class Section(NamedTuple):
    title: str
    entries: Sequence[Entry]
    # The fewest and the most entries that the brief form shows, and its noun for those that it leaves out.
    least: int = 0
    most: int = 0
    noun: str = ""
    # The headings of a table's numbers, and then of its names.
    columns: Sequence[str] = ()


def full_text(sections: Sequence[Section], command: Command = AS_IS) -> str:
    return wording.paragraphs(*(_lines(section, command) for section in sections))


def fitted(sections: Sequence[Section], ending: Sequence[str], height: int | None, width: int = WIDTH) -> str:
    """Shows `least` entries of each section, and then more, in order, while they fit in `height` rows.

    What is left out is said after the first line of `ending`.
    """
    sections = [each._replace(entries=[_cut(one, width) for one in each.entries]) for each in sections]
    counts = [min(each.least if height else each.most, len(each.entries)) for each in sections]

    def page() -> str:
        shown = [each._replace(entries=each.entries[:n]) for each, n in zip(sections, counts, strict=True)]
        said = [one for each in shown for one in each.entries if isinstance(one, Statement)]
        others = [each for each in shown if each.entries and not isinstance(each.entries[0], Statement)]
        # Lines that were asked for stay above the warnings.
        others.insert(1 if shown[0] in others else 0, Section("", said))
        rest = [
            plural(len(each.entries) - count, f"more {each.noun}" if count else each.noun)
            for each, count in zip(sections, counts, strict=True)
            if each.noun and count < len(each.entries)
        ]
        note = (f"Not shown: {', '.join(rest)}. " if rest else "") + "Add --full to see everything."
        return full_text([*others, Section("", [[ending[0], note, *ending[1:]]])])

    for index, section in enumerate(sections):
        while height and counts[index] < min(section.most, len(section.entries)):
            counts[index] += 1
            if sum(ceil(len(line) / width) or 1 for line in page().splitlines()) > height:
                counts[index] -= 1
                break
    return page()


def _cut(entry: Entry, width: int) -> Entry:
    """A long warning keeps its first sentence, and its last, the remedy, if that fits too."""
    if not isinstance(entry, Statement):
        return entry
    is_limit = entry.role in ("warning", "missing")
    text, length = printable(entry.text), width * (_LIMIT_ROWS if is_limit else _ROWS) - len("Warning: ")
    if is_limit:
        first, *rest = _SENTENCE_END.split(text)
        text = next((each for each in (text, " ".join([first, *rest[-1:]])) if len(each) <= length), first)
    return entry._replace(text=shorten(text, length), step=None)


def spaced(blocks: Iterable[Iterable[str]]) -> list[list[str]]:
    """Starts each block but the first with a blank line."""
    return [["", *lines] if number else list(lines) for number, lines in enumerate(blocks)]


def labelled(statement: Statement) -> str:
    label = f"{statement.role.capitalize()}: " if statement.role in ("note", "warning") else ""
    return label + printable(statement.text)


def _lines(section: Section, command: Command = AS_IS) -> list[str]:
    entries = list(section.entries)
    if entries and section.columns:
        entries.insert(0, Row(section.columns[:-1], section.columns[-1]))
    rows = [entry.numbers for entry in entries if isinstance(entry, Row)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [section.title] if entries and section.title else []
    for entry in entries:
        if isinstance(entry, Statement):
            lines += [labelled(entry), *([f"    {entry.source}"] if entry.source else [])]
            lines += [f"    Next: {command(entry.step)}"] if entry.step else []
        elif isinstance(entry, Row):
            label = wording.frame_label(entry.name, entry.file, entry.line) + printable(entry.note)
            lines.append("  ".join(["", *map(str.rjust, entry.numbers, widths), label]))
        else:
            lines += entry
    return lines
