"""The finding about a recorded process that has ended: how, and where it was last seen."""

from collections.abc import Iterator

from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import FindingCode
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.application import own_frame, representative_frame
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import Exit, LastSeen, Process

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
_CRASH_ADVICE = (
    " Where it crashed is not known. To get the stack of the next crash, set PYTHONFAULTHANDLER=1, which "
    "prints it to standard error, or allow core dumps."
)
_FAILURE_ADVICE = " Where it failed is not known. Its standard error may have a traceback."
_SETTLED_SECONDS = 1.0
_NOTABLE_GROWTH, _NOTABLE_GROWTH_BYTES = 1.1, 16 * 2**20


def process_ended(context: Context) -> Iterator[Found]:
    """It reads no thread's samples, so narrowing can't change it."""
    packages, processes = context.profile.packages, context.profile.processes
    deaths = sum(each.exit.is_death for each in processes if each.exit)
    for process, ended in ((each, each.exit) for each in processes if each.exit):
        detail, step = f"{_name(process, with_node=len(processes) > 1)} {ended.cause}", context.steps.open()
        evidence = ended.model_dump(mode="json", exclude={"last_seen"})
        evidence |= {"node_id": process.node_id, "pid": process.pid, "functions": [], "alike": deaths}
        advice, is_placed = _advice(ended), False
        if seen := ended.last_seen:
            evidence |= seen.model_dump(exclude={"frames"})
            where, stay = "waiting for work", f"at least {format_seconds(int(seen.stayed_seconds))}"
            is_settled = seen.stayed_seconds >= _SETTLED_SECONDS and not advice
            if is_busy := classify(seen.frames, packages).status != "idle":
                frame = own_frame(seen.frames, packages) or representative_frame(seen.frames)
                evidence["frame"] = frame._asdict()
                step = step if advice else context.steps.lines(frame.function, frame.file)
                where = f"in {describe_frame(frame)}"
                where += f" in thread {seen.thread}" if seen.thread not in ("", "MainThread") else ""
            if is_placed := is_busy and is_settled and _came_from_outside(ended, seen):
                detail += f" while it was {where}. It had been {'stuck ' * ended.was_stuck}there for {stay}"
            else:
                detail += f". It was last seen {where}"
                if seen.seconds_before is not None:
                    gap = format_seconds(max(round(seen.seconds_before, 2), 0.01))
                    detail += f", {gap} before it {'died' if ended.is_death else 'ended'}"
                detail += f", after {stay} there" if is_busy and is_settled else ""
        detail += f".{advice}"
        if process.timeline and (sizes := [size for size in process.timeline.rss_bytes if size]):
            evidence["rss_bytes"] = sizes
            detail += f" Its RSS was {format_bytes(sizes[-1])}"
            if sizes[-1] >= max(_NOTABLE_GROWTH * sizes[0], sizes[0] + _NOTABLE_GROWTH_BYTES):
                detail += f", up from {format_bytes(sizes[0])} in {format_seconds(round(process.elapsed))}"
            detail += "."
        is_inferred = is_placed or ended.oom_inferred or (ended.oom_killed and not ended.signal)
        certainty = "likely" if is_inferred else "certain"
        found = Found(FindingCode.PROCESS_ENDED, detail, evidence, step, ended.is_death, certainty)
        # The first to die often takes the others with it.
        yield found._replace(weight=-ended.time.timestamp())


def _advice(ended: Exit) -> str:
    if ended.missed_timeout or ended.was_stuck or not ended.is_death:
        return ""
    return _CRASH_ADVICE if ended.signal in _CRASHES else _FAILURE_ADVICE if ended.code else ""


def _came_from_outside(ended: Exit, seen: LastSeen) -> bool:
    """A crash, an exit or an allocation is the process's own act, and can come just after it has moved on."""
    was_killed = ended.missed_timeout or ended.was_stuck or ended.signal == "SIGKILL"
    return bool(was_killed) and not ended.oom_killed and (seen.seconds_before or 0) < seen.stayed_seconds / 2


def _name(process: Process, *, with_node: bool) -> str:
    role, rank = process.labels.get("role", "").removeprefix("training-rank"), process.labels.get("rank")
    what = " of ".join(filter(None, [role, rank and f"rank {rank}"]))
    return f"Pid {process.pid}{what and f' ({what})'}{f' on {process.node_id}' if with_node else ''}"
