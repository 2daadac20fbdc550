"""The answer in a few sentences, for a message."""

from fleetprof.common.text import format_share, format_value, plural
from fleetprof.formats.shared import batch_wording, wording
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import ApplicationFunction, Finding, Summary

_WHY_TAKEN = (FindingCode.RULE, FindingCode.TRIGGER)
_FUNCTIONS = 2


def findings(summary: Summary) -> list[Finding]:
    """Without the one that only says why the capture was taken."""
    return [finding for finding in wording.findings_shown(summary) if finding.code not in _WHY_TAKEN]


def lines(summary: Summary) -> list[str]:
    """At least one, in the order of the text format."""
    summary = summary.model_copy(update={"findings": findings(summary)})
    own_code = [_own(summary, function) for function in wording.own_functions(summary, _FUNCTIONS)]
    # "Your code" says as much as `hot_function` does.
    found = [
        one.detail for one in summary.findings if not (own_code and one.code == FindingCode.HOT_FUNCTION)
    ]
    is_news = batch_wording.has_notable_answer(summary) and len(summary.processes) + len(summary.missing) > 1
    answers = [
        *([batch_wording.answer(summary)] if is_news else []),
        *(found + own_code if wording.findings_lead(summary) else own_code + found),
    ]
    hottest = [
        f"{wording.short_label(function)} has {format_share(function.self_share)} of the whole."
        for function in wording.hottest(summary, _FUNCTIONS)
    ]
    return answers or hottest or [wording.nothing_captured(summary.kind)]


def _own(summary: Summary, function: ApplicationFunction) -> str:
    place = wording.short_label(function)
    call = wording.call_in_words(function, summary.kind)
    if summary.kind in DUMP_KINDS:
        return f"{plural(round(function.own_value), 'thread')} in {place}{call}."
    amount = format_value(function.total_value, summary.unit)
    return f"{place} takes {format_share(function.total_share)} ({amount}){call}."
