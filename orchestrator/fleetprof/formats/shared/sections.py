"""The one list of sections that the terminal, `brief`, `text` and `markdown` show."""

from fleetprof.common.text import printable
from fleetprof.formats.shared import answer, tables, thread_dump, wording
from fleetprof.formats.shared.hang_wording import movement_lines, tree_lines
from fleetprof.formats.shared.layout import Row, Section, Statement
from fleetprof.formats.shared.line_listing import listing
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS
from fleetprof.model.summary import Summary

_STATEMENTS, _ROWS, _LINES = 4, 5, 12


def sections(summary: Summary, source_id: str = "", *, brief: bool = False) -> list[Section]:
    said = answer.statements(summary, source_id)
    if hint := wording.no_own_code(summary):
        said.append(Statement("note", hint))
    missing, notes = ([each for each in said if each.role == role] for role in ("missing", "note"))
    limits = [
        Section("", missing, 1, _STATEMENTS, "error"),
        Section("", answer.warnings(summary), 1, _STATEMENTS, "warning"),
    ]
    if any(function.requested for function in summary.lines):
        # The rest would push the lines that were asked for off the screen.
        return [Section("", listing(summary), 1, len(summary.lines)), *limits]
    lead = [each for each in said if each.role not in ("missing", "note")]
    if brief and summary.groups:
        # The headline names a dump's outliers, and the stacks show where they are.
        step = next((each.step for each in lead if each.step), None)
        lead = [lead[0]._replace(step=step), *(each for each in lead[1:] if each.role != "outlier")]
    return [
        Section("", lead, 1, _STATEMENTS, "finding"),
        *limits,
        Section("", notes, 0, 2, "note"),
        Section("", [[line] for line in movement_lines(summary)], 0, _LINES, "place"),
        Section("", [[line] for line in tree_lines(summary)], 0, _LINES, "branch"),
        *(_dump(summary, brief) if summary.kind in DUMP_KINDS else _tables(summary, lead if brief else [])),
    ]


def _dump(summary: Summary, brief: bool) -> list[Section]:
    stacks, idle = thread_dump.folded(summary) if brief else (thread_dump.whole(summary), [])
    idle += wording.idle_tasks(summary)
    return [
        Section("", stacks, 0, len(stacks), thread_dump.NOUN),
        Section("", [[line] for line in idle], 2, 2),
    ]


def _tables(summary: Summary, said: list[Statement]) -> list[Section]:
    """Rows that `said` names are left out."""
    text = printable(" ".join(each.text for each in said[:_STATEMENTS]))

    def is_new(row: Row) -> bool:
        is_path = summary.kind in CENSUS_KINDS
        label = wording.frame_label(row.name, row.file, row.line)
        return label not in text and not (is_path and printable(f"{row.name}{row.note},") in text)

    rows = tables.leading_rows(summary)
    new = list(filter(is_new, rows))
    if summary.kind in CENSUS_KINDS:
        title = "Holders" if summary.holders else "Paths, by their own bytes"
        return [
            Section(title if new == rows else f"Other {title.lower()}", new, 0, _ROWS),
            Section("Types", tables.types(summary), 0, 3),
        ]
    title = "Your code" if new == rows else "Your other code"
    own = Section(f"{title} (each function with all that it calls)", new, 0, _ROWS)
    value = "self size" if summary.unit == "bytes" else "self time"
    top = [row for row in tables.top_functions(summary) if is_new(row)]
    title = "Top functions" if new == rows else "Other top functions"
    title += " (idle time included)" if summary.idle_value else ""
    groups = [[f"  {printable(group.detail)}"] for group in wording.task_groups(summary)]
    return [
        own if summary.application else Section("", []),
        Section("", listing(summary)),
        Section(title, top, 0, 0 if summary.application else _ROWS, "", ("self", value, "total", "function")),
        Section("Tasks at the end of the capture", [g for g in groups if g[0].strip() not in text], 0, 2),
    ]


def about(summary: Summary) -> list[str]:
    """What was captured, and how."""
    title = wording.title(summary.kind, [(p.node_id, p.pid) for p in summary.processes], len(summary.missing))
    return [printable(title), *wording.commands(summary.processes), wording.overview(summary)]
