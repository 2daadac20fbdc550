"""Groups of processes with equal stacks in a dump. A small minority is "odd", and gives the outliers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, mode
from typing import NamedTuple

from fleetprof.common.sequences import common_length
from fleetprof.common.source_paths import is_application, is_generated
from fleetprof.common.text import plural
from fleetprof.model import summary
from fleetprof.profile.fleet.members import MIN_PEERS, by_role, main_first, member_of, outlier_of
from fleetprof.profile.fleet.ranks import CollectiveWait, collective_wait
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.application import is_in_request, representative_frame
from fleetprof.profile.meaning.classify import classify, collective_of, up_to_queue
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.meaning.own_code import OwnCode
from fleetprof.profile.meaning.progress import is_working, sign_of_progress
from fleetprof.profile.model import Dump, Profile, ProfiledProcess, Thread
from fleetprof.profile.samples import NO_FRAME, StackFrame

# A stack without its line numbers.
CallPath = tuple[tuple[str, str], ...]

# The odd groups together are at most this share of their role.
_ODD_SHARE = 0.25
# Over repeated dumps, a group that makes progress is odd only if it is in its function this much more often
# than its peers.
_LASTING_GAP = 0.6


class _Stack(NamedTuple):
    frames: tuple[StackFrame, ...]
    thread: str
    active: bool
    owns_gil: bool
    # It runs the application's code, and is not waiting for work.
    is_at_work: bool = False
    is_idle: bool = False

    @property
    def path(self) -> CallPath:
        return tuple(frame[:2] for frame in self.frames)


class _ProcessDump(NamedTuple):
    process: ProfiledProcess
    # Only the threads that show what the process is doing. The main thread is first.
    stacks: dict[CallPath, _Stack]


@dataclass(eq=False)
class _Cluster:
    profile: Profile
    members: list[_ProcessDump]

    @cached_property
    def stacks(self) -> dict[CallPath, _Stack]:
        """For each thread, the lines and the state that most members have."""
        typical = {}
        for path, first in self.members[0].stacks.items():
            seen = [member.stacks[path] for member in self.members]
            typical[path] = first._replace(
                frames=mode(stack.frames for stack in seen),
                active=2 * sum(stack.active for stack in seen) > len(seen),
                owns_gil=2 * sum(stack.active and stack.owns_gil for stack in seen) > len(seen),
            )
        return typical

    @cached_property
    def collectives(self) -> set[CollectiveWait | None]:
        """None stands for the members that wait in no collective."""
        return {collective_wait(self.profile, member.process) for member in self.members}

    @property
    def main(self) -> _Stack:
        return next(iter(self.stacks.values()))

    def distinguishing_stack(self, other: "_Cluster | None") -> _Stack:
        """A thread that `other` doesn't have, if any. The main one is preferred, unless it only waits."""
        has_work = any(stack.is_at_work for stack in self.stacks.values())

        def rank(path: CallPath) -> tuple[bool, ...]:
            stack, theirs = self.stacks[path], other.stacks.get(path) if other else None
            moved = theirs is not None and not stack.owns_gil and theirs.frames != stack.frames
            yields = stack.is_idle and (has_work or classify(stack.frames).wait == "join")
            leads = stack is self.main and not yields
            return theirs is not None, not moved, not leads, not stack.is_at_work, stack.is_idle

        return self.stacks[min(self.stacks, key=rank)]

    def counterpart(self, other: "_Cluster") -> _Stack:
        """The thread of this cluster to compare with the thread that distinguishes `other`."""
        if other.distinguishing_stack(self) is other.main and other.main.frames != self.main.frames:
            return self.main
        return self.distinguishing_stack(other)


def group_stacks(profile: Profile) -> tuple[list[summary.Group], list[summary.Outlier]]:
    """Groups come by role and then by size, the largest first."""
    groups, outliers, code = [], [], OwnCode(profile)
    for role, processes in by_role(profile).items():
        clusters = _clusters(profile, [_process_dump(profile, code, process) for process in processes])
        # If half the ranks wait in a collective, they are the norm.
        clusters.sort(key=lambda cluster: (-len(cluster.members), None in cluster.collectives))
        largest = clusters[0]
        usual = largest.counterpart(clusters[-1]) if clusters[1:] else largest.distinguishing_stack(None)
        odd_size = _largest_odd_size([len(cluster.members) for cluster in clusters])
        stragglers = _stragglers(clusters) if role == "training-rank" else []
        for cluster in clusters:
            stack = usual if cluster is largest else cluster.distinguishing_stack(largest)
            peers = usual if cluster is largest else largest.counterpart(cluster)
            shared = None if cluster is largest else common_length(stack.path, peers.path)
            frame = _place(stack, shared, profile.packages)
            # Two threads that both run Python code are expected to be in different places.
            odd = len(cluster.members) <= odd_size and not (stack.owns_gil and peers.owns_gil)
            odd = (odd or cluster in stragglers) and not _is_transient(profile, cluster, largest, frame)
            # A supervisor, or a process that has as little to do as its peers, is not in trouble.
            parents = {member.process.parent_pid for member in largest.members}
            is_supervisor = role != "training-rank" and any(m.process.pid in parents for m in cluster.members)
            odd = odd and not is_supervisor and not (stack.is_idle and peers.is_idle)
            groups.append(_group(role, cluster, stack, frame, odd))
            if odd:
                difference = _difference(cluster, stack, frame, largest, peers)
                distance = 1 - len(cluster.members) / len(processes)
                outliers += [outlier_of(one.process, frame, distance, difference) for one in cluster.members]
    return groups, sorted(outliers, key=lambda outlier: -outlier.distance)


def _place(stack: _Stack, shared: int | None, packages: tuple[str, ...]) -> StackFrame:
    """Prefers the application's function to a library's, and a collective to the calls inside it."""
    depth = collective_of(stack.frames)
    if shared is None and depth is None and stack.is_at_work:
        shared = 0
    frame = representative_frame(stack.frames, shared, packages)
    # A call of MPI is made straight from the application's frame.
    is_own = is_application(frame.file, packages) and not is_generated(stack.frames[-1].file)
    return frame if depth is None or is_own else stack.frames[depth]


def _stragglers(clusters: list[_Cluster]) -> list[_Cluster]:
    """The ranks that those in a collective wait for. Unlike other odd groups, they can be half the job."""
    size = sum(len(cluster.members) for cluster in clusters)
    outside = [cluster for cluster in clusters if None in cluster.collectives]
    if clusters[0] in outside:
        return []
    # If most ranks wait in one collective, they also wait for those in another.
    if 2 * len(clusters[0].members) > size:
        return clusters[1:]
    return outside if 2 * sum(len(cluster.members) for cluster in outside) <= size else []


def _is_transient(profile: Profile, cluster: _Cluster, largest: _Cluster, frame: StackFrame) -> bool:
    """Whether the group differs only at this moment, while it and its peers make progress."""
    ours, theirs = ([member.process for member in each.members] for each in (cluster, largest))
    waits = cluster.collectives | largest.collectives
    if len(waits) == 1 and None not in waits and len(cluster.stacks) == len(largest.stacks) == 1:
        # They made the same call, and differ only inside the library.
        return True
    if ours[0].labels.get("role") == "data-loader" and ours[0].dumps == 1:
        # Each loader works only when its rank has taken a batch.
        return any(sign_of_progress(profile, one, thread) for one in ours for thread in one.threads)
    if min(process.dumps for process in [*ours, *theirs]) > 1:
        signs = (sign_of_progress(profile, one, thread) for one in ours for thread in one.threads)
        gap = _share_of_dumps(profile, ours, frame) - _share_of_dumps(profile, theirs, frame)
        return "stack" in signs and gap < _LASTING_GAP
    # A watch ends without a second dump once every request that it found has moved on.
    served = [
        t.progress
        for one in ours
        for t in one.threads
        if t.dump and is_in_request(profile.frames_of(t.dump.stack))
    ]
    if served and all(each and each.wakeups and not each.earlier_stacks for each in served):
        return True
    return all(is_working(profile, process) for process in [*ours, *theirs])


def _share_of_dumps(profile: Profile, processes: list[ProfiledProcess], frame: StackFrame) -> float:
    """How often a process had a thread in that function."""

    def count(thread: Thread) -> int:
        if not (thread.dump and thread.progress):
            return 0
        stacks = [thread.dump.stack, *thread.progress.earlier_stacks]
        return sum(any(each[:2] == frame[:2] for each in profile.frames_of(stack)) for stack in stacks)

    return fmean(max(map(count, process.threads), default=0) / process.dumps for process in processes)


def _process_dump(profile: Profile, code: OwnCode, process: ProfiledProcess) -> _ProcessDump:
    def stack_of(name: str, dump: Dump) -> _Stack:
        frames, steps = profile.frames_of(dump.stack), code.steps(dump.stack)
        is_idle = classify(frames, profile.packages).status == "idle"
        is_at_work = code.is_responsible(steps) and not is_idle
        is_active = dump.active and not (is_generated(frames[-1].file) and collective_of(frames) is not None)
        return _Stack(tuple(up_to_queue(frames)), name, is_active, dump.owns_gil, is_at_work, is_idle)

    stacks = [stack_of(thread.name, thread.dump) for thread in main_first(profile, process) if thread.dump]
    main, *rest = stacks or [_Stack((NO_FRAME,), "", False, False)]
    # Libraries' own threads are ignored: they start and stop, and often only the first rank has them.
    others = [stack for stack in rest if any(profile.is_application(frame.file) for frame in stack.frames)]
    if not others and main.is_idle:
        others = [stack for stack in rest if not stack.is_idle]
    paths: dict[CallPath, _Stack] = {}
    for stack in [main, *sorted(others)]:
        paths.setdefault(stack.path, stack)
    return _ProcessDump(process, paths)


def _clusters(profile: Profile, dumps: list[_ProcessDump]) -> list[_Cluster]:
    alike: dict[frozenset[CallPath], list[_ProcessDump]] = defaultdict(list)
    for dump in sorted(dumps, key=_member_order):
        alike[frozenset(dump.stacks)].append(dump)
    return [part for members in alike.values() for part in _split_by_line(_Cluster(profile, members))]


def _member_order(dump: _ProcessDump) -> tuple[int, str, str, int]:
    rank = dump.process.labels.get("rank", "")
    return len(rank), rank, dump.process.node_id, dump.process.pid


def _split_by_line(cluster: _Cluster) -> Iterator[_Cluster]:
    """Splits off the processes whose main thread waits at another call, as in mismatched collectives.

    A different call changes the line of one frame. An edited file usually changes several, so it is ignored.
    """
    path, usual = next(iter(cluster.stacks.items()))
    parts: dict[tuple[StackFrame, ...], list[_ProcessDump]] = defaultdict(list)
    for member in cluster.members:
        stack = member.stacks[path]
        pairs = zip(stack.frames, usual.frames, strict=True)
        differing = sum(ours != theirs and "item" not in roles(ours) for ours, theirs in pairs)
        elsewhere = differing == 1 and not (stack.active and stack.owns_gil) and not usual.owns_gil
        parts[stack.frames if elsewhere else usual.frames].append(member)
    return (_Cluster(cluster.profile, members) for members in parts.values())


def _largest_odd_size(sizes: list[int]) -> int:
    """Groups up to this size are odd: each is far smaller than the largest, and together they are few."""
    total, largest = sum(sizes), max(sizes)
    if total < MIN_PEERS:
        return 0
    allowed = max(1, _ODD_SHARE * total)
    odd = (size for size in set(sizes) if 3 * size <= largest or (size, largest) == (1, 2))
    return max((size for size in odd if sum(s for s in sizes if s <= size) <= allowed), default=0)


def _group(role: str, cluster: _Cluster, stack: _Stack, frame: StackFrame, odd: bool) -> summary.Group:
    return summary.Group(
        frames=[summary.Frame(**each._asdict()) for each in reversed(stack.frames)],
        members=[member_of(member.process) for member in cluster.members],
        role=role,
        function=frame.function,
        thread=stack.thread,
        active=stack.active,
        odd=odd,
    )


def _difference(cluster: _Cluster, stack: _Stack, frame: StackFrame, largest: _Cluster, peers: _Stack) -> str:
    usual = _place(peers, None, cluster.profile.packages)
    others = plural(len(largest.members), "other")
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
    verb = ("run" if peers.active else "wait") + ("s" if len(largest.members) == 1 else "")
    return f"{detail}, while {others} {verb} in {describe_frame(usual)}."
