"""The parts of a hang report as lines of text: what moved, and the tree of the ranks' stacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fleetprof.common.source_paths import is_application
from fleetprof.common.text import plural, printable
from fleetprof.formats.shared import wording
from fleetprof.model.summary import Branch, Frame, Member, Moved, Movement, Summary
from fleetprof.profile.fleet.members import member_name, member_names, rank_names
from fleetprof.profile.frames.location import describe_frame

_MEMBERS_NAMED = 4
_STATES = {"waiting": "waiting in", "running": "spinning in", "idle": "idle in"}


def movement_lines(summary: Summary) -> list[str]:
    """The result, then where the unmoved processes are, the rarest place first."""
    return [printable(line) for line in _movement(summary.movement)] if summary.movement else []


def _movement(movement: Movement) -> Iterator[str]:
    unmoved, count = len(movement.unmoved), len(movement.unmoved) + len(movement.moved)
    dumps = f"{movement.dumps} dumps over {movement.seconds:.1f} s"
    if not count:
        yield f"No process is in all {movement.dumps} dumps."
    elif not unmoved:
        yield f"{'The process' if count == 1 else f'All {count:,} processes'} moved between the {dumps}."
    elif count == 1:
        yield f"The process hasn't moved in {dumps}:"
    else:
        verb = "hasn't" if unmoved == 1 else "haven't"
        yield f"{unmoved:,} of {plural(count, 'process')} {verb} moved in {dumps}:"
    places: dict[str, list[Member]] = defaultdict(list)
    for member in sorted(movement.unmoved, key=lambda member: member.state == "idle"):
        place = describe_frame(Frame(function=member.function, file=member.file, line=member.line))
        thread = f", in thread {member.thread}" if member.thread not in ("", "MainThread") else ""
        others = ", though other threads moved" if member.other_threads_moved else ""
        places[f"{_STATES[member.state]} {place}{thread}{others}"].append(member)
    ranked = sorted(places.items(), key=lambda item: (item[0].startswith(_STATES["idle"]), len(item[1])))
    yield from (f"  {_names(members)}: {where}" for where, members in ranked)
    if unmoved and 0 < len(movement.moved) <= _MEMBERS_NAMED:
        yield f"Moved: {_names(list(movement.moved))}."
    yield from _slow(movement.moved)
    for mover in movement.moved:
        for place, count in Counter(map(describe_frame, mover.unmoved_threads)).items():
            first = next(one for one in mover.unmoved_threads if describe_frame(one) == place)
            who = f"{count:,} threads" if count > 1 else f"Thread {first.name or first.thread_id}"
            yield f"  {who} of {member_name(mover)} {'have' if count > 1 else 'has'}n't moved from {place}."
    if movement.unknown:
        yield f"Missing from a dump: {_names(movement.unknown)}."


def _slow(moved: list[Moved]) -> Iterator[str]:
    """The members whose stacks didn't change, but whose CPU time or wake-ups show progress."""
    places: dict[tuple[str, bool], list[Moved]] = defaultdict(list)
    for member in moved:
        if member.place:
            places[describe_frame(member.place), member.wakeups > 0].append(member)
    for (place, woke), members in sorted(places.items(), key=lambda item: len(item[1])):
        cpu = f"used {max(member.cpu_share for member in members):.0%} of a core"
        wakeups = plural(max(member.wakeups for member in members), "time")
        facts = (
            f"woke {wakeups} and {cpu}: working, or polling"
            if woke
            else f"{cpu}: slow, or in an endless loop"
        )
        yield f"  {_names(list(members))}: always in {place}, but {facts}."


def _names(members: list[Member]) -> str:
    return member_names(members, _MEMBERS_NAMED, with_pid=True)


def tree_lines(summary: Summary) -> list[str]:
    """Empty if all ranks have the same stacks."""
    tree = summary.tree
    if len({tuple(branch.ranks) for branch in tree}) < 2:
        return []
    lines, bars = ["Where the ranks' stacks part"], [""]
    for index, branch in enumerate(tree):
        following = next((later for later in tree[index + 1 :] if later.depth <= branch.depth), None)
        is_last = following is None or following.depth < branch.depth
        fork, bar = ("", "") if not branch.depth else ("└─ ", "   ") if is_last else ("├─ ", "│  ")
        bars[branch.depth + 1 :] = [bars[branch.depth] + bar]
        thread = f", thread {printable(branch.thread)}" if branch.thread not in ("", "MainThread") else ""
        ranks = f"{rank_names(branch.ranks)}{thread}{' [odd]' if branch.odd else ''}"
        lines.append(f"  {bars[branch.depth]}{fork}{ranks}: {_path(branch, tuple(summary.packages))}")
    return lines


def _path(branch: Branch, packages: tuple[str, ...]) -> str:
    """The application's frames, the library call after the last of those, and the innermost frame."""
    frames = branch.frames
    own = [depth for depth, frame in enumerate(frames) if is_application(frame.file, packages)]
    below = range(max(own, default=-1) + 1, len(frames))
    called = next((depth for depth in below if "<locals>" not in frames[depth].function), len(frames) - 1)
    kept = sorted({*own[:1], *own[-3:], called, len(frames) - 1})
    parts = []
    for previous, depth in zip([-1, *kept], kept, strict=False):
        label = wording.short_label(frames[depth])
        parts.append(f"… > {label}" if depth > previous + 1 else label)
    return " > ".join(parts)
