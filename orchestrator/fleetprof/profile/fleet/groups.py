"""Grouping the processes of a dump by their stacks, and naming the odd ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fleetprof.common.source_paths import is_application
from fleetprof.model import summary
from fleetprof.profile.fleet.members import MIN_PEERS, by_role, member_name, member_of, place, telling_frame
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.frames.waits import is_queue_get, joins_threads, up_to_queue
from fleetprof.profile.model import NO_FRAME, Frame, Process, Profile

# A stack without its line numbers.
Path = tuple[tuple[str, str], ...]

# The odd ones are at most this part of their role, together.
_ODD_SHARE = 0.25


class _Stack(NamedTuple):
    frames: tuple[Frame, ...]
    thread: str
    active: bool
    owns_gil: bool


class _Dumped(NamedTuple):
    process: Process
    # The threads that say what it is doing, the main one first.
    stacks: dict[Path, _Stack]


@dataclass
class _Cluster:
    members: list[_Dumped]

    @cached_property
    def stacks(self) -> dict[Path, _Stack]:
        """Each thread at the lines, and in the state, that most members have it."""
        typical = {}
        for path, first in self.members[0].stacks.items():
            seen = [member.stacks[path] for member in self.members]
            typical[path] = _Stack(
                Counter(stack.frames for stack in seen).most_common(1)[0][0],
                first.thread,
                2 * sum(stack.active for stack in seen) > len(seen),
                2 * sum(stack.active and stack.owns_gil for stack in seen) > len(seen),
            )
        return typical

    @property
    def main(self) -> _Stack:
        return next(iter(self.stacks.values()))

    def telling_stack(self, other: "_Cluster | None") -> _Stack:
        """A thread that `other` has nowhere, if there is one. The main one comes first, unless it joins."""

        def rank(path: Path) -> tuple[bool, bool, bool, bool]:
            stack, theirs = self.stacks[path], other.stacks.get(path) if other else None
            moved = theirs is not None and not stack.owns_gil and theirs.frames != stack.frames
            leads = stack is self.main and not joins_threads(stack.frames)
            return theirs is not None, not moved, not leads, is_idle_stack(stack.frames)

        return self.stacks[min(self.stacks, key=rank)]

    def counterpart(self, other: "_Cluster") -> _Stack:
        """What these processes have in place of the thread that tells `other` from them."""
        if other.telling_stack(self) is other.main and other.main.frames != self.main.frames:
            return self.main
        return self.telling_stack(other)


def group_stacks(profile: Profile) -> tuple[list[summary.Group], list[summary.Outlier]]:
    """Groups come by role and then by size, the largest first."""
    groups, outliers = [], []
    for role, processes in by_role(profile).items():
        clusters = _clusters([_dumped(profile, process) for process in processes])
        largest = clusters[0]
        usual = largest.counterpart(clusters[-1]) if clusters[1:] else largest.telling_stack(None)
        odd_size = _largest_odd_size([len(cluster.members) for cluster in clusters])
        for cluster in clusters:
            stack = usual if cluster is largest else cluster.telling_stack(largest)
            peers = usual if cluster is largest else largest.counterpart(cluster)
            shared = None if cluster is largest else _shared_depth(stack, peers)
            frame = telling_frame(stack.frames, shared)
            # Two threads that both run Python code are expected to be in different places.
            odd = len(cluster.members) <= odd_size and not (stack.owns_gil and peers.owns_gil)
            groups.append(_group(role, cluster, stack, frame, odd))
            if odd:
                difference = _difference(cluster, stack, frame, largest, peers)
                outliers += [
                    summary.Outlier(
                        **member_of(member.process).model_dump(),
                        **frame._asdict(),
                        distance=round(1 - len(cluster.members) / len(processes), 4),
                        detail=f"{member_name(member.process, with_pid=True)} {difference}",
                    )
                    for member in cluster.members
                ]
    return groups, sorted(outliers, key=lambda outlier: -outlier.distance)


def _dumped(profile: Profile, process: Process) -> _Dumped:
    threads = sorted(process.threads, key=lambda t: (t.thread_id != process.pid, t.name != "MainThread"))
    stacks = [
        _Stack(tuple(up_to_queue(profile.frames_of(t.dump.stack))), t.name, t.dump.active, t.dump.owns_gil)
        for t in threads
        if t.dump
    ] or [_Stack((NO_FRAME,), "", False, False)]
    # Libraries' own threads come and go, and often only the first rank has them.
    others = [stack for stack in stacks[1:] if any(is_application(frame.file) for frame in stack.frames)]
    if not others and is_idle_stack(stacks[0].frames):
        others = [stack for stack in stacks[1:] if not is_idle_stack(stack.frames)]
    paths: dict[Path, _Stack] = {}
    for stack in [stacks[0], *sorted(others)]:
        paths.setdefault(tuple(frame[:2] for frame in stack.frames), stack)
    return _Dumped(process, paths)


def _clusters(dumps: list[_Dumped]) -> list[_Cluster]:
    alike: dict[frozenset[Path], list[_Dumped]] = defaultdict(list)
    for dumped in sorted(dumps, key=_member_order):
        alike[frozenset(dumped.stacks)].append(dumped)
    clusters = [cluster for members in alike.values() for cluster in _split_by_line(_Cluster(members))]
    return sorted(clusters, key=lambda cluster: -len(cluster.members))


def _member_order(dumped: _Dumped) -> tuple[int, str, str, int]:
    rank = dumped.process.labels.get("rank", "")
    return len(rank), rank, dumped.process.node_id, dumped.process.pid


def _split_by_line(cluster: _Cluster) -> Iterator[_Cluster]:
    """Sets apart those whose main thread waits at another call, as in mismatched collectives.

    A different call changes the line of one frame. An edited file mostly changes several, and doesn't count.
    """
    path, usual = next(iter(cluster.stacks.items()))
    parts: dict[tuple[Frame, ...], list[_Dumped]] = defaultdict(list)
    for member in cluster.members:
        stack = member.stacks[path]
        pairs = zip(stack.frames, usual.frames, strict=True)
        differing = sum(ours != theirs and not is_queue_get(ours) for ours, theirs in pairs)
        elsewhere = differing == 1 and not (stack.active and stack.owns_gil) and not usual.owns_gil
        parts[stack.frames if elsewhere else usual.frames].append(member)
    return map(_Cluster, parts.values())


def _largest_odd_size(sizes: list[int]) -> int:
    """Groups up to this size are odd: far smaller than the largest, and few even when taken together."""
    total, largest = sum(sizes), max(sizes)
    if total < MIN_PEERS:
        return 0
    allowed = max(1, _ODD_SHARE * total)
    odd = (size for size in set(sizes) if 3 * size <= largest or (size, largest) == (1, 2))
    return max((size for size in odd if sum(s for s in sizes if s <= size) <= allowed), default=0)


def _shared_depth(stack: _Stack, other: _Stack) -> int:
    pairs = enumerate(zip(stack.frames, other.frames, strict=False))
    shortest = min(len(stack.frames), len(other.frames))
    return next((depth for depth, (ours, theirs) in pairs if ours[:2] != theirs[:2]), shortest)


def _group(role: str, cluster: _Cluster, stack: _Stack, frame: Frame, odd: bool) -> summary.Group:
    return summary.Group(
        frames=[summary.Frame(**each._asdict()) for each in reversed(stack.frames)],
        members=[member_of(member.process) for member in cluster.members],
        role=role,
        function=frame.function,
        thread=stack.thread,
        active=stack.active,
        odd=odd,
    )


def _difference(cluster: _Cluster, stack: _Stack, frame: Frame, largest: _Cluster, peers: _Stack) -> str:
    usual = telling_frame(peers.frames)
    others = f"{len(largest.members):,} others"
    if cluster.stacks.keys() < largest.stacks.keys():
        return f"has no thread in {place(usual)}, as {others} do."
    words = f"is in {place(frame)}"
    if stack.thread not in ("", "MainThread"):
        words += f" in thread {stack.thread}"
    if frame != stack.frames[-1]:
        words += f", {'running' if stack.active else 'waiting'} in {place(stack.frames[-1])}"
    if largest.stacks.keys() < cluster.stacks.keys():
        return f"{words}; {others} have no such thread."
    if usual == frame:
        pairs = [pair for pair in zip(stack.frames, peers.frames, strict=False) if pair[0] != pair[1]]
        if pairs:
            # The first difference may be only the line from which different functions were called.
            ours, theirs = next((pair for pair in pairs if pair[0][:2] != pair[1][:2]), pairs[0])
            return f"{words} by way of {place(ours)}; {others} got there by way of {place(theirs)}."
    return f"{words}, while {others} {'run' if peers.active else 'wait'} in {place(usual)}."
