"""Groups of processes with equal stacks in a dump. A small minority is "odd", and gives the outliers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fleetprof.common.source_paths import is_application
from fleetprof.model import summary
from fleetprof.profile.fleet.members import MIN_PEERS, by_role, member_of, outlier_of
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.frames.location import describe_frame, representative_frame
from fleetprof.profile.frames.waits import is_queue_get, joins_threads, up_to_queue
from fleetprof.profile.model import NO_FRAME, Frame, Process, Profile

# A stack without its line numbers.
CallPath = tuple[tuple[str, str], ...]

# The odd groups together are at most this share of their role.
_ODD_SHARE = 0.25


class _Stack(NamedTuple):
    frames: tuple[Frame, ...]
    thread: str
    active: bool
    owns_gil: bool


class _ProcessDump(NamedTuple):
    process: Process
    # Only the threads that show what the process is doing. The main thread is first.
    stacks: dict[CallPath, _Stack]


@dataclass
class _Cluster:
    members: list[_ProcessDump]

    @cached_property
    def stacks(self) -> dict[CallPath, _Stack]:
        """For each thread, the lines and the state that most members have."""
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

    def distinguishing_stack(self, other: "_Cluster | None") -> _Stack:
        """A thread that `other` doesn't have, if any. The main one is preferred, unless it is in `join`."""

        def rank(path: CallPath) -> tuple[bool, bool, bool, bool]:
            stack, theirs = self.stacks[path], other.stacks.get(path) if other else None
            moved = theirs is not None and not stack.owns_gil and theirs.frames != stack.frames
            leads = stack is self.main and not joins_threads(stack.frames)
            return theirs is not None, not moved, not leads, is_idle_stack(stack.frames)

        return self.stacks[min(self.stacks, key=rank)]

    def counterpart(self, other: "_Cluster") -> _Stack:
        """The thread of this cluster to compare with the thread that distinguishes `other`."""
        if other.distinguishing_stack(self) is other.main and other.main.frames != self.main.frames:
            return self.main
        return self.distinguishing_stack(other)


def group_stacks(profile: Profile) -> tuple[list[summary.Group], list[summary.Outlier]]:
    """Groups come by role and then by size, the largest first."""
    groups, outliers = [], []
    for role, processes in by_role(profile).items():
        clusters = _clusters([_process_dump(profile, process) for process in processes])
        largest = clusters[0]
        usual = largest.counterpart(clusters[-1]) if clusters[1:] else largest.distinguishing_stack(None)
        odd_size = _largest_odd_size([len(cluster.members) for cluster in clusters])
        for cluster in clusters:
            stack = usual if cluster is largest else cluster.distinguishing_stack(largest)
            peers = usual if cluster is largest else largest.counterpart(cluster)
            shared = None if cluster is largest else _shared_depth(stack, peers)
            frame = representative_frame(stack.frames, shared)
            # Two threads that both run Python code are expected to be in different places.
            odd = len(cluster.members) <= odd_size and not (stack.owns_gil and peers.owns_gil)
            groups.append(_group(role, cluster, stack, frame, odd))
            if odd:
                difference = _difference(cluster, stack, frame, largest, peers)
                distance = 1 - len(cluster.members) / len(processes)
                outliers += [outlier_of(one.process, frame, distance, difference) for one in cluster.members]
    return groups, sorted(outliers, key=lambda outlier: -outlier.distance)


def _process_dump(profile: Profile, process: Process) -> _ProcessDump:
    threads = sorted(process.threads, key=lambda t: (t.thread_id != process.pid, t.name != "MainThread"))
    stacks = [
        _Stack(tuple(up_to_queue(profile.frames_of(t.dump.stack))), t.name, t.dump.active, t.dump.owns_gil)
        for t in threads
        if t.dump
    ] or [_Stack((NO_FRAME,), "", False, False)]
    # Libraries' own threads are ignored: they start and stop, and often only the first rank has them.
    others = [stack for stack in stacks[1:] if any(is_application(frame.file) for frame in stack.frames)]
    if not others and is_idle_stack(stacks[0].frames):
        others = [stack for stack in stacks[1:] if not is_idle_stack(stack.frames)]
    paths: dict[CallPath, _Stack] = {}
    for stack in [stacks[0], *sorted(others)]:
        paths.setdefault(tuple(frame[:2] for frame in stack.frames), stack)
    return _ProcessDump(process, paths)


def _clusters(dumps: list[_ProcessDump]) -> list[_Cluster]:
    alike: dict[frozenset[CallPath], list[_ProcessDump]] = defaultdict(list)
    for dump in sorted(dumps, key=_member_order):
        alike[frozenset(dump.stacks)].append(dump)
    clusters = [cluster for members in alike.values() for cluster in _split_by_line(_Cluster(members))]
    return sorted(clusters, key=lambda cluster: -len(cluster.members))


def _member_order(dump: _ProcessDump) -> tuple[int, str, str, int]:
    rank = dump.process.labels.get("rank", "")
    return len(rank), rank, dump.process.node_id, dump.process.pid


def _split_by_line(cluster: _Cluster) -> Iterator[_Cluster]:
    """Splits off the processes whose main thread waits at another call, as in mismatched collectives.

    A different call changes the line of one frame. An edited file usually changes several, so it is ignored.
    """
    path, usual = next(iter(cluster.stacks.items()))
    parts: dict[tuple[Frame, ...], list[_ProcessDump]] = defaultdict(list)
    for member in cluster.members:
        stack = member.stacks[path]
        pairs = zip(stack.frames, usual.frames, strict=True)
        differing = sum(ours != theirs and not is_queue_get(ours) for ours, theirs in pairs)
        elsewhere = differing == 1 and not (stack.active and stack.owns_gil) and not usual.owns_gil
        parts[stack.frames if elsewhere else usual.frames].append(member)
    return map(_Cluster, parts.values())


def _largest_odd_size(sizes: list[int]) -> int:
    """Groups up to this size are odd: each is far smaller than the largest, and together they are few."""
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
    usual = representative_frame(peers.frames)
    others = f"{len(largest.members):,} others"
    if cluster.stacks.keys() < largest.stacks.keys():
        return f"has no thread in {describe_frame(usual)}, as {others} do."
    detail = f"is in {describe_frame(frame)}"
    if stack.thread not in ("", "MainThread"):
        detail += f" in thread {stack.thread}"
    if frame != stack.frames[-1]:
        detail += f", {'running' if stack.active else 'waiting'} in {describe_frame(stack.frames[-1])}"
    if largest.stacks.keys() < cluster.stacks.keys():
        return f"{detail}; {others} have no such thread."
    if usual == frame:
        pairs = [pair for pair in zip(stack.frames, peers.frames, strict=False) if pair[0] != pair[1]]
        if pairs:
            # The first difference may be only the line from which different functions were called.
            differing = next((pair for pair in pairs if pair[0][:2] != pair[1][:2]), pairs[0])
            ours, theirs = map(describe_frame, differing)
            return f"{detail} by way of {ours}; {others} got there by way of {theirs}."
    return f"{detail}, while {others} {'run' if peers.active else 'wait'} in {describe_frame(usual)}."
