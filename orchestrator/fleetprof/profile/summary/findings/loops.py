"""The finding that an event loop is blocked. A busy loop, whose callbacks are many and short, raises none."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Finding
from fleetprof.profile.fleet.members import member_name
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.model import Frame, LoopUse, Process, Profile, Thread
from fleetprof.profile.summary.findings.context import Context

# Short blocking calls count once they add up to this. One long callback counts whatever its share.
_SHARE, _MIN_READINGS = 0.25, 5
_LONG_SECONDS = 0.1
_PLACES_REPORTED = 3


class _Blocker(NamedTuple):
    share: float
    process: Process
    thread: Thread
    loop: LoopUse
    # The application's line, and the library function that it is in.
    place: Frame
    callee: Frame | None
    is_asleep: bool


def _blocker(profile: Profile, process: Process, thread: Thread, loop: LoopUse) -> _Blocker | None:
    by_place: Counter[tuple[Frame, bool]] = Counter()
    callees: dict[Frame, Frame | None] = {}
    for is_asleep, stacks in ((True, loop.blocked), (False, loop.slow)):
        for stack, readings in stacks:
            frames = profile.frames_of(stack)
            own = [depth for depth, frame in enumerate(frames) if profile.is_application(frame.file)]
            depth = own[-1] if own else len(frames) - 1
            by_place[frames[depth], is_asleep] += readings
            callees.setdefault(frames[depth], next(iter(frames[depth + 1 :]), None))
    held = by_place.total()
    # py-spy gives a single reading.
    is_often = held >= min(_MIN_READINGS, loop.readings) > 0 and held >= _SHARE * loop.readings
    if not held or not (is_often or loop.longest_seconds >= _LONG_SECONDS):
        return None
    (place, is_asleep), _ = by_place.most_common(1)[0]
    in_function = sum(count for (frame, _), count in by_place.items() if frame[:2] == place[:2])
    return _Blocker(in_function / loop.readings, process, thread, loop, place, callees[place], is_asleep)


def loop_blocked(context: Context) -> Iterator[Finding]:
    profile, by_place = context.profile, dict[Frame, list[_Blocker]]()
    blockers = [_blocker(profile, p, thread, thread.loop) for p, thread in profile.threads() if thread.loop]
    for blocker in sorted(filter(None, blockers), key=lambda each: -each.share):
        by_place.setdefault(blocker.place, []).append(blocker)
    for worst, *others in list(by_place.values())[:_PLACES_REPORTED]:
        yield Finding(
            code=FindingCode.LOOP_BLOCKED,
            detail=_detail(profile, worst, len(others)),
            evidence={
                "node_id": worst.process.node_id,
                "pid": worst.process.pid,
                "processes": len({id(blocker.process) for blocker in (worst, *others)}),
                "thread_id": worst.thread.thread_id,
                **worst.place._asdict(),
                "cause": "blocking_call" if worst.is_asleep else "long_callback",
                "share": round(worst.share, 3),
                "longest_seconds": round(worst.loop.longest_seconds, 3),
                "readings": worst.loop.readings,
            },
            next_step=context.commands.capture("wall", worst.process)
            if profile.kind in DUMP_KINDS
            else context.commands.capture("stacks", worst.process),
        )


def _detail(profile: Profile, blocker: _Blocker, others: int) -> str:
    loop, process = blocker.loop, blocker.process
    subject = "The event loop"
    if len(profile.processes) > 1:
        subject += f" of {member_name(process, with_pid=True)}"
    if sum(thread.loop is not None for thread in process.threads) > 1:
        subject += f" in thread {blocker.thread.name or blocker.thread.thread_id}"
    cause = "a synchronous call" if blocker.is_asleep else "long work that never yields"
    where = describe_frame(blocker.place) + (f", in {blocker.callee.function}" if blocker.callee else "")
    detail = f"{subject} is blocked by {cause} in {where}"
    if loop.readings > 1:
        watched = " that it was watched" if profile.kind in DUMP_KINDS else ""
        detail += f": {blocker.share:.0%} of the time{watched}"
    if loop.longest_seconds >= _LONG_SECONDS:
        detail += f", and at least {loop.longest_seconds:.1f} s at once"
    also = f" So {'is' if others == 1 else 'are'} {plural(others, 'other loop')}." if others else ""
    return f"{detail}. No other task can run meanwhile.{also}"
