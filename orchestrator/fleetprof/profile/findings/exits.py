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
_SETTLED_SECONDS = 1.0
_NOTABLE_GROWTH, _NOTABLE_GROWTH_BYTES = 1.1, 16 * 2**20


def process_ended(context: Context) -> Iterator[Found]:
    """It reads no thread's samples, so narrowing can't change it."""
    packages = context.profile.packages
    for process, ended in ((each, each.exit) for each in context.profile.processes if each.exit):
        detail, step = f"{_name(process)} {ended.cause}", context.steps.open()
        evidence = ended.model_dump(mode="json", exclude={"last_seen"})
        evidence |= {"node_id": process.node_id, "pid": process.pid}
        has_crashed, is_placed = ended.signal in _CRASHES and not ended.missed_timeout, False
        if seen := ended.last_seen:
            evidence |= seen.model_dump(exclude={"frames"})
            where, stay = "waiting for work", f"at least {format_seconds(int(seen.stayed_seconds))}"
            is_settled = seen.stayed_seconds >= _SETTLED_SECONDS and not has_crashed
            if is_busy := classify(seen.frames, packages).status != "idle":
                frame = own_frame(seen.frames, packages) or representative_frame(seen.frames)
                evidence["frame"], step = frame._asdict(), context.steps.lines(frame.function, frame.file)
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
        detail += "." + _CRASH_ADVICE * has_crashed
        if process.timeline and (sizes := [size for size in process.timeline.rss_bytes if size]):
            evidence["rss_bytes"] = sizes
            detail += f" Its RSS was {format_bytes(sizes[-1])}"
            if sizes[-1] >= max(_NOTABLE_GROWTH * sizes[0], sizes[0] + _NOTABLE_GROWTH_BYTES):
                detail += f", up from {format_bytes(sizes[0])} in {format_seconds(round(process.elapsed))}"
            detail += "."
        certainty = "likely" if is_placed or (ended.oom_killed and not ended.signal) else "certain"
        # The first to die often takes the others with it.
        weight = -ended.time.timestamp()
        yield Found(
            FindingCode.PROCESS_ENDED, detail, evidence, step, ended.is_death, certainty, weight=weight
        )


def _came_from_outside(ended: Exit, seen: LastSeen) -> bool:
    """A crash, an exit or an allocation is the process's own act, and can come just after it has moved on."""
    was_killed = ended.missed_timeout or ended.was_stuck or ended.signal == "SIGKILL"
    return bool(was_killed) and not ended.oom_killed and (seen.seconds_before or 0) < seen.stayed_seconds / 2


def _name(process: Process) -> str:
    role, rank = process.labels.get("role", "").removeprefix("training-rank"), process.labels.get("rank")
    what = " of ".join(filter(None, [role, rank and f"rank {rank}"]))
    return f"Pid {process.pid}" + (f" ({what})" if what else "")
