"""The summary's groups of tasks, over all processes, and the members of a batch where tasks pile up."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from fleetprof.common.text import plural
from fleetprof.model.summary import AwaitedTasks, DumpFrame, Outlier, TaskCount, TaskGroup
from fleetprof.profile.fleet.members import MIN_PEERS, by_role, outlier_of
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.frames.own_code import OwnCode
from fleetprof.profile.model import Frame, Process, Profile, TaskStack
from fleetprof.profile.tasks.waits import Wait, wait_of, waits_for_work

_NAMES = 5
_AWAITED_NAMED = 2
# A member stands out with so many tasks in one place, if that is several times its peers' median.
# Fewer are enough at a lock, where a healthy process has none.
_PILE, _PILE_AT_LOCK, _PILE_FACTOR = 20, 5, 5


def count_of(count: int, type: str) -> str:
    """`412 tasks`"""
    return plural(count, "greenlet" if type == "greenlet" else "task")


def waiting_in(count: int, type: str, wait: Wait) -> str:
    """`412 tasks wait in Semaphore.acquire, called from fetch_price (shop.py:31)`"""
    return f"{count_of(count, type)} {'waits' if count == 1 else 'wait'} in {wait}"


class Tasks:
    """A profile's tasks. Each distinct stack is classified once."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._waits: dict[int, Wait | None] = {}

    def wait(self, tasks: TaskStack) -> Wait | None:
        """None if they only wait for work."""
        if tasks.stack not in self._waits:
            is_idle = waits_for_work(self._profile, self._profile.frames_of(tasks.stack))
            self._waits[tasks.stack] = None if is_idle else wait_of(self._profile, tasks)
        return self._waits[tasks.stack]

    def of(self, process: Process) -> list[tuple[TaskStack, Wait]]:
        """The largest first, without those that only wait for work."""
        return [(tasks, wait) for tasks in process.tasks or () if (wait := self.wait(tasks))]

    def idle_count(self) -> int:
        every = (tasks for process in self._profile.processes for tasks in process.tasks or ())
        return sum(tasks.count for tasks in every if not self.wait(tasks))

    def groups(self) -> list[TaskGroup]:
        alike: dict[tuple[str, int, Wait], list[tuple[Process, TaskStack]]] = defaultdict(list)
        for process in self._profile.processes:
            for tasks, wait in self.of(process):
                alike[tasks.type, tasks.stack, wait].append((process, tasks))
        stacks_at: dict[Wait, list[int]] = defaultdict(list)
        for _, stack, wait in alike:
            stacks_at[wait].append(stack)
        callers = {wait: dict(self._callers(wait, stacks)) for wait, stacks in stacks_at.items()}
        groups = [
            self._group(wait, members, callers[wait].get(stack))
            for (_, stack, wait), members in alike.items()
        ]
        # Of equally large groups, the one at the end of a chain of waits says the most.
        return sorted(groups, key=lambda group: (-group.count, bool(group.waits_for), -len(group.frames)))

    def _callers(self, wait: Wait, stacks: list[int]) -> Iterator[tuple[int, Frame]]:
        """For stacks that wait at one place, the application's innermost frame that not all of them have."""
        profile = self._profile
        shared = set.intersection(*(set(profile.stacks[stack]) for stack in stacks))
        for stack in stacks:
            own = (profile.frames[index] for index in reversed(profile.stacks[stack]) if index not in shared)
            # The sentence names the waiting function already, and a recursive one is its own caller.
            others = (frame for frame in own if frame.function not in (wait.function, wait.place.function))
            if caller := next((frame for frame in others if profile.is_application(frame.file)), None):
                yield stack, caller

    def _group(self, wait: Wait, members: list[tuple[Process, TaskStack]], caller: Frame | None) -> TaskGroup:
        members.sort(key=lambda member: -member[1].count)
        (process, first), count = members[0], sum(tasks.count for _, tasks in members)
        awaited: Counter[Frame] = Counter()
        for member, tasks in members:
            for index, number in tasks.awaits:
                if member.tasks and (other := self.wait(member.tasks[index])):
                    awaited[other.place] += number
        detail = waiting_in(count, first.type, wait) + (f", under {describe_frame(caller)}" if caller else "")
        if awaited:
            named = [
                f"{count_of(number, first.type)} in {describe_frame(frame)}"
                for frame, number in awaited.most_common(_AWAITED_NAMED)
            ]
            rest = sum(number for _, number in awaited.most_common()[_AWAITED_NAMED:])
            detail += ", for " + " and ".join([*named, *[f"{rest:,} more"] * bool(rest)])
        if len(self._profile.processes) > 1:
            detail += f", in {plural(len(members), 'process')}" if members[1:] else f", in pid {process.pid}"
        frames = [
            DumpFrame(**frame._asdict(), locals=first.locals[depth] if first.locals else None)
            for depth, frame in enumerate(self._profile.frames_of(first.stack))
        ]
        return TaskGroup(
            node_id=process.node_id,
            pid=process.pid,
            type=first.type,
            count=count,
            names=first.names[:_NAMES],
            frames=frames[::-1],
            waits_for=[AwaitedTasks(**frame._asdict(), count=n) for frame, n in awaited.most_common()],
            members=[TaskCount(node_id=p.node_id, pid=p.pid, count=tasks.count) for p, tasks in members],
            detail=detail,
        )

    def where_most_wait(self) -> str:
        """A sentence about the tasks that wait their turn, or else about requests. Empty if none do."""
        code, counts = OwnCode(self._profile), Counter[tuple[str, Wait]]()
        for process in self._profile.processes:
            for tasks, wait in self.of(process):
                # Middleware and a task that awaits others only lead to the place that matters.
                is_last = not tasks.awaits and code.is_responsible(code.steps(tasks.stack))
                if is_last and (wait.is_contended or wait.in_request):
                    counts[tasks.type, wait] += tasks.count
        if not counts:
            return ""
        type, wait = max(counts, key=lambda key: (key[1].is_contended, counts[key]))
        return waiting_in(counts[type, wait], type, wait) + "."

    def pile_ups(self) -> list[Outlier]:
        """The members that have far more tasks in one place than their peers. The largest comes first."""
        found = [pile for peers in by_role(self._profile).values() for pile in self._pile_ups_among(peers)]
        return [outlier for _, outlier in sorted(found, key=lambda pile: -pile[0])]

    def _pile_ups_among(self, processes: list[Process]) -> Iterator[tuple[int, Outlier]]:
        peers = [process for process in processes if process.tasks is not None]
        if len(peers) < MIN_PEERS:
            return
        counts: dict[tuple[str, Wait], list[int]] = defaultdict(lambda: [0] * len(peers))
        for number, process in enumerate(peers):
            for tasks, wait in self.of(process):
                counts[tasks.type, wait][number] += tasks.count
        piles: dict[int, tuple[int, Outlier]] = {}
        for (type, wait), row in counts.items():
            usual = int(median(row))
            least = max(_PILE_AT_LOCK if wait.is_contended else _PILE, _PILE_FACTOR * usual)
            for number, count in enumerate(row):
                if count >= least and count > piles.get(number, (0,))[0]:
                    detail = f"has {count_of(count, type)} waiting in {wait}; its peers have {usual:,}."
                    piles[number] = count, outlier_of(peers[number], wait.place, 1 - usual / count, detail)
        yield from piles.values()
