"""The statements that every format leads with, in the order that they are shown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from fleetprof.common.amounts import format_wait
from fleetprof.common.source_paths import COMMAND_FILE
from fleetprof.common.text import plural, printable, shorten
from fleetprof.formats.shared import request_wording, tables, wording
from fleetprof.formats.shared.layout import Statement
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, UNTIMED_KINDS
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import MissingMember, Summary, ThreadStack
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.fleet.members import member_names
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.frames.native import is_unnamed, native_call
from fleetprof.profile.meaning.classify import classify, place_of
from fleetprof.profile.meaning.native_code import is_runtime, telling_frame
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.tables.growth import GREW

_MISSING_NAMED, _NATIVE_CALLS = 20, 2
_DETAIL_LENGTH = 300
_SOURCE_LENGTH = 76
_BLOCKED_SECONDS = 1.0
_NO_OWN_CODE = "No sample is in your own code. If that is installed in site-packages, name it: --app PACKAGE."
# These lead the answer even if they are not faults, because they say more than the hottest function.
_CAUSES = (FindingCode.REPEATED_STATEMENT, FindingCode.EXTERNAL_WAIT)
_QUEUES = (FindingCode.TASKS_WAITING, FindingCode.THREADS_WAITING)
_LEADING = (
    FindingCode.RANKS_WAITING,
    FindingCode.WAITS_FOR_DEVICE,
    FindingCode.TRAINING_STEPS,
    *_QUEUES,
    FindingCode.BUSY_CHILDREN,
    *_CAUSES,
)
_AFTER_REQUESTS = (FindingCode.HOT_FUNCTION, FindingCode.COMPILED_CODE, FindingCode.GIL_CONTENTION, *_CAUSES)
# With one of these, there are too few samples to show where the time goes.
_NO_WORK = (FindingCode.IDLE, FindingCode.MOSTLY_WAITING)


def statements(summary: Summary, source_id: str = "") -> list[Statement]:
    """The answer, the members that it doesn't cover, and then the findings that are not faults."""
    faults = [Statement("finding", one.detail, one.next_step) for one in summary.findings if one.fault]
    notes = [Statement("note", one.detail, one.next_step) for one in summary.findings if not one.fault]
    outliers = [Statement("outlier", one.detail, one.next_step, member=one) for one in summary.outliers]
    # Faults come first if they can explain the outliers. Otherwise an outlier matters more than a hot
    # function.
    has_death = any(one.fault and one.code == FindingCode.PROCESS_ENDED for one in summary.findings)
    lead = faults + outliers if summary.groups or summary.stuck or has_death else outliers + faults
    headline = summary.headline.removeprefix(summary.stuck)
    for each in lead:
        headline = headline.replace(each.text, "")
    if (headline := headline.strip()) and (summary.outliers or summary.groups):
        position = 0 if summary.headline.startswith(headline) else 1
        lead.insert(len(faults) if has_death else position, Statement("answer", headline))
    elif headline:
        notes.append(Statement("note", headline))
    if _lacks_own_code(summary):
        notes.insert(0, Statement("note", _NO_OWN_CODE))
    if not lead and any(one.code in _QUEUES for one in summary.findings):
        lead = [_where(summary, source_id)]
    if lead and (not faults or _is_rootless_queue(summary)):
        # A batch's headline or a queue says where they wait, and this says why.
        causes = (one for one in summary.findings if one.code in _CAUSES)
        lead += [Statement("answer", one.detail, one.next_step) for one in islice(causes, 1)]
    lead = _with_requests(summary, source_id, lead or [_where(summary, source_id)])
    gone = missing(summary.missing)
    if names := member_names(summary.exited, 3, with_pid=True):
        gone.insert(0, Statement("missing", f"Exited during the capture: {names}."))
    return [
        *_with_source(summary, lead),
        *_native_calls(summary),
        *gone,
        *(note for note in notes if all(note.text != one.text for one in lead)),
    ]


def _native_calls(summary: Summary) -> Iterator[Statement]:
    """In a dump: the native calls of the threads at fault or, failing that, of those that aren't idle."""
    odd = {(one.node_id, one.pid) for one in summary.outliers}
    threads = [each for each in summary.threads if each.status != "idle"]
    threads = [each for each in threads if each.blame == "root" or (each.node_id, each.pid) in odd] or threads
    alike: dict[str, list[ThreadStack]] = defaultdict(list)
    for thread in threads:
        call = native_call([StackFrame(each.function, each.file, each.line) for each in thread.frames[::-1]])
        if frame := telling_frame(call):
            inside = (
                each for each in call[call.index(frame) + 1 :] if is_runtime(each) and not is_unnamed(each)
            )
            wait = None if thread.active else next(inside, None)
            verb = (
                "running"
                if thread.active
                else f"waiting in {wait.function}, called from"
                if wait
                else "waiting in"
            )
            alike[f"{verb} {describe_frame(frame)}"].append(thread)
    for text, (first, *others) in islice(alike.items(), _NATIVE_CALLS):
        who = f"{len(others) + 1:,} threads are" if others else f"{first.name or 'a thread'} is"
        where = f" in pid {first.pid}" if summary.processes[1:] and not others else ""
        yield Statement("answer", f"In native code{where}, {who} {text}.")


def _is_rootless_queue(summary: Summary) -> bool:
    codes = {finding.code for finding in summary.findings if finding.fault}
    return codes == {FindingCode.TASKS_WAITING} and all(group.blame != "root" for group in summary.tasks)


def _with_requests(summary: Summary, source_id: str, lead: list[Statement]) -> list[Statement]:
    """Requests come after what affects them all, and before the code that they spend their time in."""
    if not (about := request_wording.leading(summary, source_id, " ".join(each.text for each in lead))):
        return lead
    before = {each.detail for each in summary.findings if each.code not in _AFTER_REQUESTS}
    at = len(lead)
    if summary.kind not in DUMP_KINDS and not summary.outliers:
        at = next((at for at, each in enumerate(lead) if each.text not in before), at)
    # The hottest function, which is no finding, may belong to a lesser request.
    own = max((each.total_value for each in summary.application), default=0.0)
    is_plain = not summary.outliers and all(each.detail != lead[0].text for each in summary.findings)
    if is_plain and summary.kind not in DUMP_KINDS and own < summary.requests[0].value / 2:
        return [about]
    # The next step of a finding leads closer to the cause.
    has_step = any(each.role == "finding" and each.step for each in lead)
    return [*lead[:at], about._replace(step=None) if has_step else about, *lead[at:]]


def warnings(summary: Summary) -> list[Statement]:
    """Growth that a finding reports is not said again."""
    is_said = any(GREW in each.detail for each in summary.findings)
    return [Statement("warning", w.detail) for w in summary.warnings if not (is_said and GREW in w.detail)]


def _lacks_own_code(summary: Summary) -> bool:
    is_known = summary.application or summary.packages or any(each.application for each in summary.top)
    # Not a dataclass's methods, nor the line that starts a spawned worker.
    may_be_typed = any(
        each.file == COMMAND_FILE and each.self_value and not each.function.endswith("__")
        for each in summary.top
    )
    is_elsewhere = (
        summary.tasks
        or summary.requests
        or any(f.code == FindingCode.MEMORY_ELSEWHERE for f in summary.findings)
    )
    has_samples = bool(summary.total) and summary.kind not in UNTIMED_KINDS
    return has_samples and not (is_known or may_be_typed or is_elsewhere)


def _where(summary: Summary, source_id: str) -> Statement:
    """Where most of the value is, for a result without a fault."""
    has_work = summary.kind in (*DUMP_KINDS, "wall") and summary.total > summary.idle_value
    for finding in summary.findings:
        if finding.code in _LEADING or (finding.code in _NO_WORK and not has_work):
            return Statement("answer", finding.detail, finding.next_step)
    if not (rows := tables.leading_rows(summary)):
        return Statement("answer", wording.nothing_captured(summary))
    if summary.idle_value > summary.total / 2 and not (has_work and summary.application):
        return _mostly_idle(summary, source_id)
    row, is_census = rows[0], summary.kind in CENSUS_KINDS
    label = wording.frame_label(row.name, row.file, row.line)
    if stuck := _long_blocked(summary):
        return stuck
    if summary.kind in DUMP_KINDS:
        who = "1 thread is" if row.value == 1 else f"{row.numbers[1]} threads are"
        return Statement("answer", f"{who} in {label}{row.note}.")
    steps = NextSteps(
        source_id,
        summary.view,
        [StackFrame(f.function, f.file, 0) for f in [*summary.application, *summary.top]],
    )
    step = steps.show(focus=row.name) if is_census else steps.lines(row.name, row.file)
    measure = wording.measure(summary, of_work=bool(summary.application))
    text = f"{label} has {row.numbers[0]} of the {measure} ({row.numbers[1]}){row.note}."
    return Statement("answer", text, None if is_census and not summary.heap else step)


def _long_blocked(summary: Summary) -> Statement | None:
    """In a dump of a process in which nothing works, its main thread's wait says more than a count."""
    main = next((thread for thread in summary.threads if thread.thread_id == thread.pid), None)
    if not main or summary.processes[1:] or any(thread.status == "working" for thread in summary.threads):
        return None
    stack = [StackFrame(frame.function, frame.file, frame.line) for frame in reversed(main.frames)]
    meaning, seconds = classify(stack, tuple(summary.packages)), main.waited_seconds or 0.0
    # Without a known wait, it may only sleep while other threads do the work.
    if not meaning.wait or seconds < _BLOCKED_SECONDS:
        return None
    place, waited = (
        place_of(stack, meaning, tuple(summary.packages)),
        format_wait(seconds, is_exact=main.waited_is_exact),
    )
    return Statement("answer", f"The main thread has been blocked for {waited}, in {place}.")


def _mostly_idle(summary: Summary, source_id: str) -> Statement:
    """The hottest function would be the wait for work. An event loop's requests are in its tasks."""
    if summary.tasks:
        most = summary.tasks[0]
        step = NextStep(action="capture", kind="wall", node_id=most.node_id, pid=most.pid)
        step.options["tasks"] = True
        return Statement("answer", f"{most.detail.rstrip('.')}.", step.via(summary.reach))
    if wording.busy_total(summary) == summary.total:
        return Statement("answer", "Every thread waits for work.")
    text = f"{summary.idle_value / summary.total:.0%} of the {wording.measure(summary)} only waited for work."
    return Statement("answer", text, NextSteps(source_id, summary.view).show(fold_idle=True))


def _with_source(summary: Summary, said: list[Statement]) -> list[Statement]:
    """Adds the hot line's source text to the first statement that names that line."""
    lines = [(function, line) for function in summary.lines for line in function.lines if line.source]
    for index, each in enumerate(said):
        # The line at which victims wait is not the one to change.
        cause = printable(each.text).partition(" Victims: ")[0]
        for function, line in lines:
            if wording.frame_label(function.function, function.file, line.line) in cause:
                source = shorten(printable(f"{line.line}: {str(line.source).strip()}"), _SOURCE_LENGTH)
                return [*said[:index], each._replace(source=source), *said[index + 1 :]]
    return said


def missing(members: Sequence[MissingMember], prefix: str = "") -> list[Statement]:
    """One for each cause."""
    causes: dict[str, list[MissingMember]] = defaultdict(list)
    for member in members:
        causes[member.code].append(member)
    found = []
    for code, affected in causes.items():
        detail = shorten(affected[0].detail, _DETAIL_LENGTH)
        if detail and any(member.detail != affected[0].detail for member in affected):
            detail = f"The first: {detail}"
        names = list(map(_name, affected))
        deleted, names = names.count(""), list(dict.fromkeys(names))
        if rest := len(names[_MISSING_NAMED:]):
            names[_MISSING_NAMED:] = [f"and {rest:,} more"]
        who = ", ".join(name or plural(deleted, "deleted member") for name in names)
        found.append(Statement("missing", f"{prefix}No result from {who}. {code}: {detail}".rstrip(": ")))
    return found


def _name(member: MissingMember) -> str:
    """Empty if it was deleted."""
    if member.rank is not None:
        return f"rank {member.rank} on {member.node_id}" + (f" (pid {member.pid})" if member.pid else "")
    return wording.process_name(member.node_id, member.pid) if member.pid else member.node_id
