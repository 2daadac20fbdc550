"""Who waits for whom in one process. A deadlock is a cycle in this graph, and the culprit is a root."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import takewhile
from math import inf

from fleetprof.common.source_paths import COMMAND_FILE
from fleetprof.model.kinds import BYTE_KINDS, SAMPLED_KINDS
from fleetprof.profile.meaning.application import is_in_request, own_frame, own_frames
from fleetprof.profile.meaning.classify import (
    CONTENDED,
    Meaning,
    Place,
    classify,
    classify_tasks,
    classify_thread,
    place_of,
)
from fleetprof.profile.meaning.known_frames import Role, roles
from fleetprof.profile.meaning.progress import (
    computes,
    gil_holder,
    has_settled,
    sign_of_progress,
    waited_for_gil,
    waiting_share,
)
from fleetprof.profile.model import (
    Dump,
    OpenRequest,
    Profile,
    ProfiledProcess,
    Resource,
    TaskStack,
    TaskWait,
    Thread,
)
from fleetprof.profile.samples import NO_LABELS, StackFrame, StackLabels, add_up
from fleetprof.profile.sums import sum_by_key

# A thread must stay in a wait this long to count as stuck. In less time, a busy lock looks the same.
STUCK_SECONDS = 0.5
# A queue has at least this many threads or tasks, in this many dumps in a row. A healthy lock has brief ones.
QUEUE_THREADS, QUEUE_TASKS, QUEUE_DUMPS = 2, 5, 3
# By their labels, the waits that a healthy network ends within a second.
BRIEF_WAITS = ("connect", "name_lookup", "name_server")
_ON_LOCKS = ("work", "item", "join", "event", "room", "result")


@dataclass(eq=False)
class Party:
    """A thread, or the tasks that have one stack."""

    stack: Sequence[StackFrame]
    meaning: Meaning
    place: Place
    in_request: bool
    thread: Thread | None = None
    tasks: TaskStack | None = None
    count: int = 1
    # How many were seen to stay where they are. None if they weren't watched.
    stayed: int | None = None
    # In a sampled profile, how much of its busy time a thread spent in this wait, and how long that was.
    share: float = 0.0
    seconds: float = 0.0
    waits_for: "Obstacle | None" = None
    # A thread's. Tasks have theirs in `tasks.waits`.
    labels: StackLabels = NO_LABELS
    # A thread has been in its wait for at least so long, or for just so long.
    waited_seconds: float = 0.0
    waited_is_exact: bool = False

    @property
    def external_waits(self) -> list[TaskWait]:
        """What it waits for outside the process, or the statement that it runs."""
        if self.tasks:
            return self.tasks.waits
        wait = TaskWait(labels=self.labels.of_wait(), count=1, waited_seconds=self.waited_seconds)
        return [wait] if self.labels.wait or self.labels.statement else []

    @property
    def open_requests(self) -> list[OpenRequest]:
        if self.tasks:
            return self.tasks.requests
        if self.thread and (dump := self.thread.dump) and dump.request:
            return [dump.request]
        # A recorder keeps only the name.
        return [OpenRequest(name=self.labels.request, view=self.labels.view)] if self.labels.request else []

    @property
    def request(self) -> str:
        """The name of its request. Empty for tasks that have several."""
        names = {each.name for each in self.tasks.requests} if self.tasks else {self.labels.request}
        return names.pop() if len(names) == 1 else ""

    def status(self, blamed: Container["Party"]) -> str:
        """One that a finding blames is not idle, even in a wait that usually is."""
        return "blocked" if self in blamed and self.meaning.status == "idle" else self.meaning.status

    @property
    def serves_client(self) -> bool:
        """A task queue's job and a stream are requests too, but they may be meant to wait for long."""
        return self.in_request and not (self.is_relay or self.has_role("job") or self.has_role("stream"))

    def has_role(self, role: Role) -> bool:
        return any(role in roles(frame) for frame in self.stack)

    @property
    def is_relay(self) -> bool:
        """Middleware only waits for the next handler, which another task or thread runs."""
        below = takewhile(self.place.frame.__ne__, reversed(self.stack))
        return self.tasks is not None and any("handover" in roles(frame) for frame in below)


@dataclass(eq=False)
class Obstacle:
    """What parties wait for. The numbers say how many of a party's tasks."""

    # A `Wait`, a type of `Resource`, `gil`, `tasks`, or empty if only the place is known.
    type: str
    waiters: dict[Party, int] = field(default_factory=dict)
    holders: dict[Party, int] = field(default_factory=dict)
    # All of its holders were read from memory, and none is guessed or missing.
    is_certain: bool = False
    resource: Resource | None = None

    @property
    def count(self) -> int:
        return sum(self.waiters.values())

    @property
    def is_contended(self) -> bool:
        return self.type in (*CONTENDED, "executor")


class WaitGraph:
    def __init__(self, profile: Profile, process: ProfiledProcess) -> None:
        self.profile, self.process = profile, process
        self._by_key: dict[Hashable, Obstacle] = {}
        self._gil_holder = gil_holder(profile, process)
        threads = () if profile.tasks or profile.kind in BYTE_KINDS else process.threads
        self.threads = {t.thread_id: party for t in threads if (party := self._thread_party(t))}
        self.tasks = [self._task_party(tasks) for tasks in process.tasks or ()]
        self.parties = [*self.threads.values(), *self.tasks]
        self._add_resources()
        self.gil = self._add_gil()
        for party in self.parties:
            if not party.waits_for and party.meaning.status == "blocked":
                self._add_wait(party)
        if profile.kind in SAMPLED_KINDS and not profile.tasks:
            self._add_waits_over_time()
        self.obstacles = sorted(self._by_key.values(), key=lambda o: -o.count - sum(o.holders.values()))

    def _party(self, stack: Sequence[StackFrame], meaning: Meaning) -> Party:
        return Party(stack, meaning, place_of(stack, meaning, self.profile.packages), is_in_request(stack))

    def _thread_party(self, thread: Thread) -> Party | None:
        """A sampled profile's dump is of its first moment, so its samples may show the place better."""
        settled = has_settled(self.profile, thread)
        if thread.runs and (settled or not thread.dump or thread is self._gil_holder):
            index = self.profile.heaviest_run(thread.runs).stack
        elif thread.dump:
            index = thread.dump.stack
        else:
            return None
        stack = self.profile.frames_of(index)
        party = self._party(stack, classify_thread(self.profile, thread, stack))
        party.thread, party.labels = thread, self.profile.labels_of(index)
        if thread.progress:
            is_unmoved = thread.dump is not None and not sign_of_progress(self.profile, self.process, thread)
            party.stayed = int(settled or is_unmoved)
        if (dump := thread.dump) and dump.stack == index and party.meaning.status != "working":
            self._add_waiting_time(party, dump)
        return party

    def _add_waiting_time(self, party: Party, dump: Dump) -> None:
        """A sampled profile's dump is from before its process was watched, and a dump's from after."""
        watched = self.process.watched_seconds if party.stayed else 0.0
        if self.profile.kind in SAMPLED_KINDS:
            party.waited_seconds = dump.waited_seconds + watched
        else:
            party.waited_seconds = max(dump.waited_seconds, watched)
        party.waited_is_exact = not dump.may_have_waited_longer and party.waited_seconds > watched

    def _task_party(self, tasks: TaskStack) -> Party:
        party = self._party(self.profile.frames_of(tasks.stack), classify_tasks(self.profile, tasks))
        party.tasks, party.count, party.stayed = tasks, tasks.count, tasks.stayed
        if tasks.lock and not party.place.call and self.profile.is_application(party.place.frame.file):
            call = f"{tasks.lock}.acquire" if party.meaning.wait == "semaphore" else tasks.lock
            party.place = party.place._replace(call=call)
        return party

    def _named(
        self, threads: Iterable[int | None], tasks: Iterable[tuple[int, int]] = ()
    ) -> dict[Party, int]:
        """A filter may have left some of them out."""
        found = {self.threads[each]: 1 for each in threads if each in self.threads}
        return found | {self.tasks[index]: count for index, count in tasks}

    def _link(self, key: Hashable, new: Obstacle, waiters: dict[Party, int]) -> Obstacle:
        obstacle = self._by_key.setdefault(key, new)
        for party, count in waiters.items():
            party.waits_for, obstacle.waiters[party] = obstacle, count
        return obstacle

    def _add_resources(self) -> None:
        for number, each in enumerate(self.process.resources):
            # anyio lists both the thread and the task of each job, and the thread shows what the job does.
            is_counted = each.type == "executor" and each.holding_threads
            holders = self._named(each.holding_threads, () if is_counted else each.holding_tasks)
            waiters = self._named(each.waiting_threads, each.waiting_tasks)
            # Each waiter has a future of its own, so those are taken together by their places.
            key = tuple(party.place for party in [*waiters, *holders]) if each.type == "future" else number
            size = each.size or (1 if each.type in ("future", "import") else inf)
            is_whole = sum(holders.values()) >= size
            self._link(key, Obstacle(each.type, {}, {}, is_whole, each), waiters).holders.update(holders)

    def _add_gil(self) -> Obstacle | None:
        """No thread can release a lock without the GIL, so waiters for a lock wait for it too."""
        if not (holder := self._gil_holder) or holder.thread_id not in self.threads:
            return None
        waiters = {
            party: 1
            for party in self.threads.values()
            if (thread := party.thread) and thread is not holder and not party.waits_for
            if waited_for_gil(thread) or (thread.lock and not thread.lock.owner_was_read)
        }
        return self._link("gil", Obstacle("gil", holders={self.threads[holder.thread_id]: 1}), waiters)

    def _add_wait(self, party: Party) -> None:
        wait, count = party.meaning.wait or "", party.count
        key: Hashable = (wait, party.place, party.tasks is None)
        obstacle = Obstacle(wait)
        if party.thread and (lock := party.thread.lock) and wait == "lock":
            obstacle.holders = self._named([lock.holder])
            obstacle.is_certain = lock.owner_was_read and bool(obstacle.holders)
            key = (key, lock.holder)
        elif (tasks := party.tasks) and tasks.awaits:
            obstacle = Obstacle("tasks", holders=self._named((), tasks.awaits), is_certain=True)
            key = party
        elif tasks and (tasks.lock or tasks.holders) and wait != "pool":
            # Each waiter of a pool has an event of its own, and so may each task have its own lock.
            obstacle.holders, count = self._named((), tasks.holders), min(count, tasks.lock_waiters or count)
            obstacle.is_certain = bool(tasks.holders)
            key = (tasks.lock, tasks.lock_waiters, *tasks.holders) if tasks.lock_waiters > count else party
        self._link(key, obstacle, {party: count})

    def _add_waits_over_time(self) -> None:
        """A thread may spend much of a profile in a queue, and yet be elsewhere in the dump."""
        profile, elapsed = self.profile, self.process.elapsed
        meaning_of = cache(lambda stack: classify(profile.frames_of(stack), profile.packages))
        keys = {(p.place.frame, p.meaning.wait): key for key, o in self._by_key.items() for p in o.waiters}
        for thread in self.process.threads:
            runs = add_up(thread.runs) if profile.kind == "wall" else []
            meanings = sum_by_key((meaning_of(run.stack), run.weight) for run in runs)
            busy = sum(seconds for meaning, seconds in meanings.items() if meaning.status != "idle")
            if queued := [run for run in runs if meaning_of(run.stack).wait in ("pool", "semaphore")]:
                most, seconds = profile.heaviest_run(queued).stack, sum(r.weight for r in queued)
                party = self._party(profile.frames_of(most), meaning_of(most))
            elif (frame := thread.lock_frame) is not None:
                at_lock = (profile.frames_of(r.stack) for r in runs if profile.stacks[r.stack][-1] == frame)
                party = self._party(next(at_lock, [profile.frames[frame]]), Meaning("blocked", "lock"))
                # The kernel shows an idle pool's wait as a lock too. Only wall samples can tell them apart.
                if not runs and thread.dump and is_in_request(profile.frames_of(thread.dump.stack)):
                    continue
                others = sum(seconds for meaning, seconds in meanings.items() if meaning.wait in _ON_LOCKS)
                seconds = waiting_share(thread, "lock") * (sum(meanings.values()) or elapsed) - others
            else:
                continue
            own, place = self.threads.get(thread.thread_id), (party.place.frame, party.meaning.wait)
            if own and own.waits_for and (own.place.frame, own.meaning.wait) == place:
                party = own
            else:
                self._link(keys.get(place, place), Obstacle(party.meaning.wait or ""), {party: 1})
            party.thread, party.seconds = thread, seconds
            party.share = min(max(seconds, 0.0) / (busy or elapsed or 1.0), 1.0)

    def path(self, obstacle: Obstacle | None) -> list[Party]:
        """From its main holder, through those that each waits for, to the root or round a cycle."""
        path: list[Party] = []
        current = obstacle
        while current and current.holders:
            holders = current.holders
            # Prefer a holder that doesn't wait for the same thing again, since one that does is a victim too.
            holder = max(holders, key=lambda party: (party.waits_for is not current, holders[party]))
            if holder in path:
                break
            path.append(holder)
            current = holder.waits_for
        return path

    @cached_property
    def deadlocked(self) -> list[Party]:
        """The threads that stayed waiting for things that only others of them can release."""
        stuck = [p for p in self.threads.values() if p.stayed and p.waits_for and p.waits_for.is_certain]
        while True:
            known = set(stuck)
            kept = [party for party in stuck if party.waits_for and known.issuperset(party.waits_for.holders)]
            if len(kept) == len(stuck):
                return stuck
            stuck = kept

    def cycle(self, among: Container[Party]) -> list[Party]:
        """Each waits for the next. A cycle of locks is certain at once, but other waits often time out."""
        for party in filter(among.__contains__, self.deadlocked):
            path = self.path(party.waits_for)
            is_sure = all(self.has_stayed(p) or p.meaning.wait == "lock" for p in path)
            if path[-1:] == [party] and is_sure:
                return [party, *path[:-1]]
        return []

    def has_stayed(self, party: Party) -> bool:
        """Whether a thread stayed in a wait of the application's for long enough to mean something."""
        is_own = party.in_request or self.runs_own_code(party)
        return bool(party.stayed) and self.process.watched_seconds >= STUCK_SECONDS and is_own

    def runs_own_code(self, party: Party) -> bool:
        return bool(own_frame(party.stack, self.profile.packages)) or party.stack[-1].file == COMMAND_FILE

    def works(self, party: Party) -> bool:
        """Whether it made progress or used CPU time. Also True if it wasn't watched."""
        return not party.stayed or bool(party.thread and computes(self.process, party.thread))

    def may_be_throttle(self, obstacle: Obstacle) -> bool:
        """Outside a server, a long queue of tasks is what a semaphore or a bounded queue is for."""
        return obstacle.type in ("semaphore", "room") and not any(party.in_request for party in self.tasks)

    def has_lasting_queue(self, obstacle: Obstacle) -> bool:
        """Whether threads queued there in each of several dumps, if not the same threads."""
        ends = {(party.place.frame, party.stack[-1]) for party in obstacle.waiters}

        def queued(dump: Counter[tuple[StackFrame, ...]]) -> int:
            return sum(n for stack, n in dump.items() if any(e == stack[-1] and p in stack for p, e in ends))

        return obstacle.count >= QUEUE_THREADS and all(
            queued(d) >= QUEUE_THREADS for d in self._earlier_dumps
        )

    @cached_property
    def _earlier_dumps(self) -> list[Counter[tuple[StackFrame, ...]]]:
        earlier = [thread.progress.earlier_stacks for thread in self.process.threads if thread.progress]
        return [
            Counter(tuple(self.profile.frames_of(stacks[-age])) for stacks in earlier if len(stacks) >= age)
            for age in range(1, QUEUE_DUMPS)
        ]

    def past(self, waiter: Party) -> dict[Party, int]:
        """The likely holders if none is known: parties at later lines of the waiter's last functions."""
        for caller in own_frames(waiter.stack, self.profile.packages)[:-3:-1]:
            if found := {
                party: party.count
                for party in self.parties
                if party.meaning.wait not in CONTENDED and party.meaning.status != "idle"
                if any(frame[:2] == caller[:2] and frame.line >= caller.line for frame in party.stack)
                if party.waits_for is not waiter.waits_for
                and (party.tasks or party.thread is not waiter.thread)
            }:
                return found
        return {}


def has_workers(stacks: Iterable[Sequence[StackFrame]]) -> bool:
    """Whether one of a process's threads may be about to give another its result."""
    kinds = ("worker", "process_pool", "loop")
    return any(not roles(frame).isdisjoint(kinds) for stack in stacks for frame in stack)
