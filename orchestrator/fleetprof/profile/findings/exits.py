"""The finding about a recorded process that has ended: how, and where it was last seen."""

from collections import defaultdict
from collections.abc import Iterator

from pydantic import TypeAdapter

from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import FindingCode
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.fleet.members import member_names
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.application import own_frame, representative_frame
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import ProfiledProcess
from fleetprof.profile.process_exit import Exit, LastSeen
from fleetprof.profile.samples import StackFrame

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
_CRASH_ADVICE = (
    " Where it crashed is not known. To get the stack of the next crash, set PYTHONFAULTHANDLER=1, which "
    "prints it to standard error, or allow core dumps."
)
_FAILURE_ADVICE = " Where it failed is not known. Its standard error may have a traceback."
_UNKNOWN_ADVICE = (
    " Its node's kernel hid how it ended, as Linux does before 6.15, so it may have crashed. "
    "Its parent's log can tell."
)
_SETTLED_SECONDS = 1.0
_NOTABLE_GROWTH, _NOTABLE_GROWTH_BYTES = 1.1, 16 * 2**20


def process_ended(context: Context) -> Iterator[Found]:
    """It reads no thread's samples, so narrowing can't change it."""
    ends = [(each, each.exit) for each in context.profile.processes if each.exit]
    # Among equally severe deaths the earliest comes first, since it often caused the others.
    ends.sort(key=lambda end: (not end[1].is_death, _severity_rank(context, end[1]), end[1].time))
    alike: dict[object, list[tuple[ProfiledProcess, Exit]]] = defaultdict(list)
    for process, ended in ends:
        alike[ended.sentence, ended.is_death, _frame(context, ended)].append((process, ended))
    deaths, advised = sum(ended.is_death for _, ended in ends), set[str]()
    for (process, ended), *rest in alike.values():
        found, advice, others = _found(context, process, ended), _advice(ended), [each for each, _ in rest]
        detail = found.detail.replace(advice, "") if advice in advised else found.detail
        advised.add(advice)
        if names := member_names(others, 3, with_pid=True):
            detail += f" {plural(len(others), 'other process')} ended in the same way: {names}."
        evidence = {**found.evidence, "alike": len(rest) + 1, "deaths": deaths}
        yield found._replace(detail=detail, evidence=evidence)


def _found(context: Context, process: ProfiledProcess, ended: Exit) -> Found:
    detail = f"{_name(process, with_node=len(context.profile.processes) > 1)} {ended.cause}"
    evidence = TypeAdapter(Exit).dump_python(ended, mode="json", exclude={"last_seen"})
    evidence |= {"node_id": process.node_id, "pid": process.pid, "functions": []}
    step, advice, is_placed = context.steps.open(), _advice(ended), False
    if seen := ended.last_seen:
        evidence |= {name: value for name, value in vars(seen).items() if name != "frames"}
        where, stay = "waiting for work", f"at least {format_seconds(int(seen.stayed_seconds))}"
        if frame := _frame(context, ended):
            evidence["frame"] = frame._asdict()
            step = step if advice else context.steps.lines(frame.function, frame.file)
            where = f"in {describe_frame(frame)}"
            where += f" in thread {seen.thread}" if seen.thread not in ("", "MainThread") else ""
        is_settled = bool(frame) and seen.stayed_seconds >= _SETTLED_SECONDS and not advice
        request = f" in `{seen.request}`" if seen.request else ""
        if is_placed := is_settled and _came_from_outside(ended, seen):
            detail += request + (
                f" while it was {where}. It had been {'stuck ' if ended.was_stuck else ''}there for {stay}"
            )
        else:
            detail += f". It was last seen{request and f'{request},'} {where}"
            if seen.seconds_before is not None:
                gap = format_seconds(max(round(seen.seconds_before, 2), 0.01))
                detail += f", {gap} before it {'died' if ended.is_death else 'ended'}"
            if is_settled:
                ran = f". It had kept running or waking there for {stay}"
                detail += ran if seen.kept_running else f", after {stay} there"
    detail += f".{advice}"
    if process.timeline and (sizes := [size for size in process.timeline.rss_bytes if size]):
        evidence["rss_bytes"] = sizes
        detail += f" Its RSS was {format_bytes(sizes[-1])}"
        if sizes[-1] >= max(_NOTABLE_GROWTH * sizes[0], sizes[0] + _NOTABLE_GROWTH_BYTES):
            detail += f", up from {format_bytes(sizes[0])} in {format_seconds(round(process.elapsed))}"
        detail += "."
    is_inferred = is_placed or ended.oom_inferred or (ended.oom_killed and not ended.signal)
    certainty = "likely" if is_inferred else "certain"
    return Found(FindingCode.PROCESS_ENDED, detail, evidence, step, ended.is_death, certainty)


def _frame(context: Context, ended: Exit) -> StackFrame | None:
    """None if it was waiting for work."""
    seen, packages = ended.last_seen, context.profile.packages
    if seen and classify(seen.frames, packages).status != "idle":
        return own_frame(seen.frames, packages) or representative_frame(seen.frames)
    return None


def _severity_rank(context: Context, ended: Exit) -> int:
    """0 is the most severe."""
    seen = ended.last_seen if _frame(context, ended) else None
    was_stuck = seen and seen.stayed_seconds >= _SETTLED_SECONDS and _came_from_outside(ended, seen)
    return 0 if ended.oom_killed else 1 if _advice(ended) == _CRASH_ADVICE else 2 if was_stuck else 3


def _advice(ended: Exit) -> str:
    if ended.missed_timeout or ended.was_stuck or ended.oom_killed or ended.unwatched:
        return ""
    if ended.signal is None and ended.code is None:
        return _UNKNOWN_ADVICE
    if ended.signal in _CRASHES:
        return _CRASH_ADVICE
    return _FAILURE_ADVICE if ended.code and ended.is_death else ""


def _came_from_outside(ended: Exit, seen: LastSeen) -> bool:
    """Whether something else killed it, so that the last sample shows where it died.

    A crash, an exit or an OOM kill can come just after the process has left that place.
    """
    killed_asleep = ended.signal == "SIGKILL" and not seen.kept_running
    was_killed = bool(ended.missed_timeout or ended.was_stuck or killed_asleep)
    return was_killed and not ended.oom_killed and (seen.seconds_before or 0) < seen.stayed_seconds / 2


def _name(process: ProfiledProcess, *, with_node: bool) -> str:
    role, rank = process.labels.get("role", "").removeprefix("training-rank"), process.labels.get("rank")
    what = " of ".join(filter(None, [role, rank and f"rank {rank}"]))
    return f"Pid {process.pid}{what and f' ({what})'}{f' on {process.node_id}' if with_node else ''}"
