"""Phrases that the formats and the terminal share. Control characters in targets' names are escaped."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import sqrt

from fleetprof.common.errors import Notice
from fleetprof.common.source_paths import short_path
from fleetprof.common.text import format_bytes, format_value, plural, printable, shorten
from fleetprof.formats.shared import heap_wording
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, TRACED_KINDS, UNTIMED_KINDS
from fleetprof.model.summary import (
    ApplicationFunction,
    Finding,
    Frame,
    ProcessSummary,
    Quality,
    Summary,
    ThreadStack,
    TopFunction,
)
from fleetprof.profile.fleet.members import count_of_role
from fleetprof.profile.frames.location import call_name, describe_call

_MEASURES = {"cpu": "of CPU time", "wall": "of thread time", "gil": "holding the GIL"}
_SAMPLING = {
    "pausing": "pausing the process for each sample",
    "nonpausing": "without pausing the process",
    "mixed": "partly pausing the process",
}
_KERNEL_STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "in uninterruptible sleep",
    "T": "stopped",
    "t": "stopped by a tracer",
    "Z": "zombie",
}
_WAITS = {"gil": "waits for the GIL", "lock": "waits for a lock"}
# A smaller shortfall in the sampling rate is ordinary jitter.
_MIN_RATE_SHARE = 0.9
_RATE_DEVIATIONS = 3.5
_COMMAND_LENGTH = 200
_WARNING_LENGTH = 140
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
# As a share of the first row.
_NOTABLE_OWN_SHARE = 0.02
_ALWAYS_SHOWN = 5
_NOTABLE_SHARE = 0.005
_AFTER_OWN_CODE = (
    FindingCode.HOT_FUNCTION,
    FindingCode.LEAK,
    FindingCode.LARGE_ALLOCATION,
    FindingCode.GIL_CONTENTION,
    FindingCode.CPU_STARVED,
    FindingCode.PARKED_THREADS,
)


def title(kind: str, processes: Sequence[tuple[str, int]], missing: int = 0) -> str:
    """`processes` are (node id, pid) pairs. Some formats can mention missing members only in the title."""
    what = kind if kind in DUMP_KINDS else f"{kind} {'census' if kind in CENSUS_KINDS else 'profile'}"
    subject = plural(len(processes), "process")
    if len(processes) == 1:
        node_id, pid = processes[0]
        subject = f"pid {pid} on {node_id}" if node_id else f"pid {pid}"
    return f"{what} of {subject} ({missing:,} missing)" if missing else f"{what} of {subject}"


def paragraphs(*blocks: Sequence[str]) -> str:
    """Blocks of lines, with a blank line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"


def bullets(heading: str, items: list[str]) -> list[str]:
    return [heading, *(f"  - {printable(item)}" for item in items)] if items else []


def warning_lines(warnings: Sequence[Notice]) -> list[str]:
    """One line each. A long warning keeps its first sentence, and its last, the remedy, if that fits too."""
    lines = []
    for warning in warnings:
        first, *rest = _SENTENCE_END.split(warning.detail)
        choices = (warning.detail, " ".join([first, *rest[-1:]]))
        lines.append(next((choice for choice in choices if len(choice) <= _WARNING_LENGTH), first))
    is_whole = lines == [warning.detail for warning in warnings]
    return bullets("Warnings" if is_whole else "Warnings (shortened; --json has them in full)", lines)


def findings_shown(summary: Summary) -> list[Finding]:
    """Without the lock waits that a deadlock's finding has named already."""
    blocked = {
        (finding.evidence["pid"], thread["thread_id"])
        for finding in summary.findings
        if finding.code == FindingCode.POSSIBLE_DEADLOCK
        for thread in finding.evidence.get("blocked", ())
    }
    return [
        finding
        for finding in summary.findings
        if finding.code != FindingCode.LOCK_WAIT
        or any((thread["pid"], thread["thread_id"]) not in blocked for thread in finding.evidence["threads"])
    ]


def findings_lead(summary: Summary) -> bool:
    """Whether the first finding gives an answer that "Your code" can't, such as a deadlock."""
    if not summary.findings or not summary.application:
        return True
    code = summary.findings[0].code
    return code not in _AFTER_OWN_CODE and (code, summary.kind) != (FindingCode.IDLE, "wall")


def call_in_words(function: ApplicationFunction, kind: str) -> str:
    """`, of which 79% in QuerySet.__iter__`"""
    call = function.spends_in
    if call and kind in DUMP_KINDS:
        return printable(f", in {call_name(call)}")
    return printable(describe_call(call, function.total_value))


def own_functions(summary: Summary, limit: int) -> list[ApplicationFunction]:
    """The rows of "Your code", without those that have a tiny share."""
    return [
        function
        for function in summary.application[:limit]
        if function.total_value >= _NOTABLE_OWN_SHARE * summary.application[0].total_value
    ]


def no_own_code(summary: Summary) -> str:
    """What to say in place of "Your code". Empty if there is nothing to say."""
    is_known = summary.application or summary.packages or any(each.application for each in summary.top)
    is_elsewhere = any(finding.code == FindingCode.MEMORY_ELSEWHERE for finding in summary.findings)
    if is_known or is_elsewhere or summary.kind in UNTIMED_KINDS or not summary.total:
        return ""
    return "No sample is in your own code. If that is installed in site-packages, name it: --app PACKAGE."


def location(file: str, line: int) -> str:
    """`file:line`. Native frames may have no line."""
    return printable(f"{file}:{line}" if file and line else file)


def frame_label(function: str, file: str, line: int) -> str:
    """`function (file:line)`, as py-spy writes it."""
    return f"{printable(function)} ({location(file, line)})" if file else printable(function)


def short_label(frame: Frame) -> str:
    return frame_label(frame.function, short_path(frame.file), frame.line)


def application_caller(function: TopFunction) -> Frame | None:
    """Where the application calls a library function: the line that its author can change."""
    return None if function.application else function.caller


def hottest(summary: Summary, limit: int) -> list[TopFunction]:
    """The top functions, without those that only call others or that have a tiny share."""
    own = [function for function in summary.top if function.self_value > 0][:limit]
    return own[:_ALWAYS_SHOWN] + [each for each in own[_ALWAYS_SHOWN:] if each.self_share >= _NOTABLE_SHARE]


def amount_in_words(summary: Summary) -> str:
    """How much the profile holds: `9.80 s of CPU time in 980 samples`."""
    if summary.kind in DUMP_KINDS:
        return plural(len(summary.threads), "thread")
    amount = format_value(summary.total, summary.unit)
    if summary.kind in TRACED_KINDS:
        when = "not freed" if summary.memory and summary.memory.measure == "leaks" else "at the peak"
        return f"{amount} {when}, in {plural(summary.samples, 'allocation')}"
    # The CLI prints the summaries of a later API too, which may have more kinds.
    measure = "of task time" if summary.quality.subject == "tasks" else _MEASURES.get(summary.kind, "in all,")
    return f"{amount} {measure} in {plural(summary.samples, 'sample')}"


def quality_in_words(quality: Quality) -> str:
    """How it was taken: `Sampled for 10.0 s at 100 Hz, without pausing the process.`"""
    if quality.sampling == "tracing":
        words = f"Traced for {quality.elapsed:.1f} s."
    elif quality.rate:
        rate = f"{quality.rate:g} Hz"
        if _fell_behind(quality):
            rate = f"{quality.achieved_rate:g} Hz of the {rate} intended"
        how = f", {_SAMPLING[quality.sampling]}" if quality.sampling in _SAMPLING else ""
        words = f"Sampled for {quality.elapsed:.1f} s at {rate}{how}."
    else:
        words = f"Captured for {quality.elapsed:.1f} s."
    return f"{words} The result is incomplete." if quality.partial else words


def _fell_behind(quality: Quality) -> bool:
    """py-spy waits a random time between samples, so their count varies by its square root."""
    if not quality.rate or quality.achieved_rate is None:
        return False
    expected = quality.rate * quality.elapsed
    return quality.achieved_rate * quality.elapsed < min(
        _MIN_RATE_SHARE * expected, expected - _RATE_DEVIATIONS * sqrt(expected)
    )


def overview(summary: Summary) -> str:
    """The amount and the quality, for the line under a title."""
    if summary.kind in CENSUS_KINDS:
        return heap_wording.overview(summary)
    if summary.kind in DUMP_KINDS:
        when = f"in the last of {summary.movement.dumps} dumps" if summary.movement else "at one moment"
        return f"{amount_in_words(summary)} {when}."
    words = f"{amount_in_words(summary)}. {quality_in_words(summary.quality)}"
    if (use := summary.memory) and use.rss_before is not None and use.rss_after is not None:
        words += f" RSS went from {format_bytes(use.rss_before)} to {format_bytes(use.rss_after)}."
    return f"{words} {use.note}" if use else words


def nothing_captured(kind: str) -> str:
    """What an empty profile means, and what to try next."""
    return {
        "cpu": "No thread was running when sampled. A wall profile shows where threads wait.",
        "gil": "No thread held the GIL when sampled. A wall profile shows where threads wait.",
        "memory": "No allocation was recorded. Try a longer capture, while the process has work to do.",
    }.get(kind, "No Python thread was seen.")


def process_name(node_id: str, pid: int) -> str:
    if not pid:
        return "the other processes, pooled"
    return printable(f"pid {pid} on {node_id}" if node_id else f"pid {pid}")


def thread_name(name: str, thread_id: int) -> str:
    # The tasks of a profile are gathered under a negative id.
    if thread_id < 0:
        return printable(name)
    return printable(f"{name} ({thread_id})" if name else f"thread {thread_id}")


def commands(processes: list[ProcessSummary], limit: int = 3) -> list[str]:
    """The distinct command lines, the heaviest first. All processes of one role share a line."""
    alike: dict[tuple[str, str], list[ProcessSummary]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: -process.total):
        role = process.labels.get("role", "") if len(processes) > 1 else ""
        if process.command:
            alike[role, "" if role else process.command].append(process)
    distinct = [
        f"{count_of_role(len(group), role)}: {group[0].command.removeprefix(f'{role} of ')}"
        if role
        else command
        for (role, command), group in alike.items()
    ]
    lines = [shorten(printable(command), _COMMAND_LENGTH) for command in distinct[:limit]]
    if len(distinct) > limit:
        lines.append(f"and {plural(len(distinct) - limit, 'other command')}")
    return lines


def thread_status(thread: ThreadStack) -> str:
    """The status as `py-spy dump` writes it."""
    if not thread.active:
        return "idle"
    return "active+gil" if thread.owns_gil else "active"


def thread_notes(thread: ThreadStack) -> list[str]:
    """Details beyond the thread's status: its state in the kernel, and what it waits for."""
    notes = []
    if thread.state:
        notes.append(_KERNEL_STATES.get(thread.state, thread.state))
    if thread.wait_channel:
        notes.append(f"wait channel {thread.wait_channel}")
    if thread.waits_for:
        notes.append(_WAITS.get(thread.waits_for, f"waits for {thread.waits_for}"))
    if thread.lock_owner is not None:
        notes.append(f"owned by thread {thread.lock_owner}")
    if thread.owns_gil and not thread.active:
        notes.append("holds the GIL")
    return [printable(note) for note in notes]
