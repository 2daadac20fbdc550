"""The rows of a result's tables, without those that have a tiny share."""

from fleetprof.common.text import format_share, format_value, plural
from fleetprof.formats.shared import wording
from fleetprof.formats.shared.layout import Row
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS
from fleetprof.model.summary import Summary
from fleetprof.profile.frames.location import call_name, describe_call
from fleetprof.profile.tables.heap import describe_holder

# As a share of the first row.
_NOTABLE_OWN_SHARE = 0.02
_ALWAYS_SHOWN, _MOST_SHOWN = 5, 20
_NOTABLE_SHARE = 0.005


def leading_rows(summary: Summary) -> list[Row]:
    """The application's functions or a heap's holders. Without those, the functions by self value."""
    return own_code(summary) or holders(summary) or top_functions(summary, with_totals=False)


def own_code(summary: Summary) -> list[Row]:
    rows = []
    for function in summary.application[:_MOST_SHOWN]:
        value, note = function.total_value, describe_call(function.spends_in, function.total_value)
        if summary.kind in DUMP_KINDS:
            value, note = (
                function.own_value,
                f", in {call_name(call)}" if (call := function.spends_in) else "",
            )
        if function.total_value >= _NOTABLE_OWN_SHARE * summary.application[0].total_value:
            row = _row(summary, value, wording.whole(summary), function.function)
            rows.append(row._replace(file=function.file, line=function.line, note=note))
    return rows


def top_functions(summary: Summary, *, with_totals: bool = True) -> list[Row]:
    """A library function comes with its caller in the application: the line that the user can change."""
    rows = []
    for function in summary.top:
        row = _row(summary, function.self_value, summary.total, function.function)
        if with_totals and summary.kind not in CENSUS_KINDS:
            row = row._replace(numbers=[*row.numbers, format_share(function.total_share)])
        caller = None if function.application or summary.kind in CENSUS_KINDS else function.caller
        note = f", called from {wording.short_label(caller)}" if caller else ""
        rows.append(row._replace(file=function.file, line=function.line, note=note))
    return _notable(rows)


def holders(summary: Summary) -> list[Row]:
    return _notable(
        [
            _row(summary, one.bytes, summary.total, one.path)._replace(
                file=one.file, note=f", {describe_holder(one)}"
            )
            for one in summary.holders
        ]
    )


def types(summary: Summary) -> list[Row]:
    return _notable(
        [
            _row(summary, one.bytes, summary.total, one.name)._replace(
                note=f", {plural(one.count, 'object')}"
            )
            for one in summary.types
        ]
    )


def _row(summary: Summary, value: float, whole: float, name: str) -> Row:
    share = min(value / whole, 1.0) if whole else 0.0
    return Row([format_share(share), format_value(value, summary.unit)], name, value=value, share=share)


def _notable(rows: list[Row]) -> list[Row]:
    rows = [row for row in rows if row.value > 0][:_MOST_SHOWN]
    return rows[:_ALWAYS_SHOWN] + [row for row in rows[_ALWAYS_SHOWN:] if row.share >= _NOTABLE_SHARE]
