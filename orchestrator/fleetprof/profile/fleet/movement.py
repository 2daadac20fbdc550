"""Which processes haven't moved between dumps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import plural, printable
from fleetprof.model import summary
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Member, Summary, ThreadStack
from fleetprof.profile.fleet.members import member_names
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.frames.location import describe_frame, representative_frame
from fleetprof.profile.frames.waits import awaits_work, joins_threads
from fleetprof.profile.model import NO_FRAME, Frame

_MEMBERS_NAMED = 4
_PLACES_SHOWN = 10
_STATES = {"waiting": "waiting in", "running": "running at one line of", "idle": "idle in"}


class Unmoved(Member):
    """A process whose main thread was at the same lines in every dump. Frames are innermost first."""

    function: str
    file: str
    line: int
    frames: list[summary.Frame]
    # `idle` means that the stack looks like a wait for work.
    state: Literal["waiting", "running", "idle"]
    other_threads_moved: bool


class Movement(BaseModel):
    dumps: int
    unmoved: list[Unmoved]
    moved: list[Member]
    # Missing from at least one dump.
    unknown: list[Member]

    def lines(self) -> list[str]:
        """For a terminal: the result, then where the unmoved processes are, the rarest place first."""
        return [printable(line) for line in _lines(self)]


def unmoved(summaries: Sequence[Summary]) -> Movement:
    """`summaries` are dumps of one process or one batch, in the order taken."""
    if len(summaries) < 2 or any(each.kind not in DUMP_KINDS for each in summaries):
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST, "Two or more `stacks` dumps are needed to tell what has moved."
        )
    dumps = [_threads_by_process(each) for each in summaries]
    members = {(p.node_id, p.pid): p.labels for each in summaries for p in each.processes}
    for missing in (member for each in summaries for member in each.missing):
        if missing.pid:
            members.setdefault((missing.node_id, missing.pid), {})
    movement = Movement(dumps=len(dumps), unmoved=[], moved=[], unknown=[])
    for (node_id, pid), labels in sorted(members.items()):
        member = Member(node_id=node_id, pid=pid, labels=labels)
        seen = [dump.get((node_id, pid), {}) for dump in dumps]
        if not all(seen):
            movement.unknown.append(member)
        elif entry := _if_unmoved(member, seen):
            movement.unmoved.append(entry)
        else:
            movement.moved.append(member)
    return movement


def _threads_by_process(dump: Summary) -> dict[tuple[str, int], dict[int, ThreadStack]]:
    threads: dict[tuple[str, int], dict[int, ThreadStack]] = defaultdict(dict)
    for thread in dump.threads:
        threads[thread.node_id, thread.pid][thread.thread_id] = thread
    return threads


def _stack(thread: ThreadStack) -> list[Frame]:
    return [Frame(frame.function, frame.file, frame.line) for frame in reversed(thread.frames)] or [NO_FRAME]


def _if_unmoved(member: Member, seen: list[dict[int, ThreadStack]]) -> Unmoved | None:
    def position(thread: ThreadStack | None) -> object:
        # The file is ignored, because the install path that a batch shows can differ between dumps.
        # A changed local variable counts as progress, even at the same line.
        return thread and [(frame.function, frame.line, frame.locals) for frame in thread.frames]

    first = seen[0]
    moved = {i for dump in seen for i in dump if any(position(d.get(i)) != position(dump[i]) for d in seen)}
    threads = sorted(first.values(), key=lambda t: (t.thread_id != member.pid, t.name != "MainThread"))
    main = threads[0]
    joins = joins_threads(_stack(main))
    # If the main thread only joins or waits for work, the other threads show whether there is progress.
    if main.thread_id in moved or (moved and (joins or awaits_work(_stack(main)))):
        return None
    thread = next((each for each in threads if joins and not is_idle_stack(_stack(each))), main)
    stack = _stack(thread)
    state: Literal["waiting", "running", "idle"] = "waiting"
    if all(dump[thread.thread_id].active for dump in seen):
        state = "running"
    elif awaits_work(stack):
        state = "idle"
    return Unmoved(
        **member.model_dump(),
        **representative_frame(stack)._asdict(),
        frames=[summary.Frame(**frame._asdict()) for frame in reversed(stack)],
        state=state,
        other_threads_moved=bool(moved),
    )


def _lines(movement: Movement) -> Iterator[str]:
    unmoved_count, count = len(movement.unmoved), len(movement.unmoved) + len(movement.moved)
    dumps = f"{movement.dumps} dumps"
    if not count:
        yield f"No process is in all {dumps}."
    elif not unmoved_count:
        yield f"{'The process' if count == 1 else f'All {count:,} processes'} moved between the {dumps}."
    elif count == 1:
        yield f"The process hasn't moved in {dumps}:"
    else:
        verb = "hasn't" if unmoved_count == 1 else "haven't"
        yield f"{unmoved_count:,} of {plural(count, 'process')} {verb} moved in {dumps}:"
    places: dict[str, list[Unmoved]] = defaultdict(list)
    for member in movement.unmoved:
        where = f"{_STATES[member.state]} {describe_frame(Frame(member.function, member.file, member.line))}"
        places[where + (", though other threads moved" if member.other_threads_moved else "")].append(member)
    ranked = sorted(places.items(), key=lambda item: (item[1][0].state == "idle", len(item[1])))
    for where, members in ranked[:_PLACES_SHOWN]:
        yield f"  {member_names(members, _MEMBERS_NAMED, with_pid=True)}: {where}"
    if ranked[_PLACES_SHOWN:]:
        yield f"  and others in {plural(len(ranked) - _PLACES_SHOWN, 'more place')}"
    if unmoved_count and 0 < len(movement.moved) <= _MEMBERS_NAMED:
        yield f"Moved: {member_names(movement.moved, _MEMBERS_NAMED, with_pid=True)}."
    if movement.unknown:
        yield f"Missing from a dump: {member_names(movement.unknown, _MEMBERS_NAMED, with_pid=True)}."
    if unmoved_count:
        yield "A loop that is nearly always at one line looks the same; `--locals` can tell them apart."
