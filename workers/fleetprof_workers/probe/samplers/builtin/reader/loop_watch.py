"""Watches the threads that run an event loop, to tell a blocked loop from a busy one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetprof.profile.meaning.event_loops import LoopPosition, LoopType, is_in_greenlet, loop_position
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.tasks.model import TaskType
from fleetprof_workers.probe.linux.activity import activity_of
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import LoopReport
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread, ThreadReading

# asyncio's own threshold for a slow callback.
SLOW_CALLBACK_SECONDS = 0.1
# Between the looks that a capture takes.
LOOP_SECONDS = 0.035
# gevent imports one of these when it creates its first hub.
_GEVENT_LOOPS = ("gevent.libev.corecext", "gevent.libev.corecffi", "gevent.libuv.loop")
_MAX_STACKS = 1000
RunningTask = tuple[TaskType, tuple[Frame, ...], RequestFacts | None]


class _Callback(NamedTuple):
    context_version: int
    # When it was first seen, and the thread's CPU time by then.
    since: float
    cpu_seconds: float


class _Look(NamedTuple):
    at: float
    # None if the thread has slept since the last look, or couldn't be read.
    reading: ThreadReading | None
    is_asleep: bool
    context_version: int


class LoopWatch:
    """One thread. Looks are taken with `copy`, and count once they have been through `decode`."""

    def __init__(self, loops: "Loops", thread: InspectedThread, type: LoopType) -> None:
        self._loops, self._thread, self._type = loops, thread, type
        self._readings, self._longest = 0, 0.0
        # Readings by stack: asleep in a callback, and running in a slow one.
        self._blocked: Counter[tuple[Frame, ...]] = Counter()
        self._slow: Counter[tuple[Frame, ...]] = Counter()
        self._callback: _Callback | None = None
        # Running stacks of the current callback, kept until it proves slow.
        self._running: list[tuple[Frame, ...]] = []
        self._undecoded: list[_Look] = []
        # Of the last look: its stack, and the thread's schedstat if it was asleep.
        self._frames: list[Frame] | None = None
        self._request: RequestFacts | None = None
        self._asleep_at = b""
        self._cpu_seconds = 0.0
        # Whether the loop is blocked, or hadn't moved on at the last look.
        self.is_held = False

    def copy(self, now: float, reading: ThreadReading | None) -> None:
        """`reading` is one that has just been taken."""
        process, thread = self._loops.process, self._thread
        if self._asleep_at and thread.schedstat() == self._asleep_at:
            self._undecoded.append(_Look(now, None, True, process.runtime.context_version(thread.states[-1])))
            return
        self._asleep_at = b""
        try:
            reading = reading or process.read(thread, thread.position())
        except BadRead:
            self._undecoded.append(_Look(now, None, False, 0))
            return
        # The read may have found that it has left Python.
        if not thread.states:
            return
        position, version = reading.position, process.runtime.context_version(thread.states[-1])
        activity = activity_of(process.pid, thread.thread_id, position.state, process.gil_addresses)
        if activity in ("lock", "other") and thread.schedstat() == position.schedstat:
            self._asleep_at = position.schedstat
        self._undecoded.append(_Look(now, reading, bool(self._asleep_at), version))

    def add_running(self, now: float, reading: ThreadReading, context_version: int) -> None:
        self._undecoded.append(_Look(now, reading, False, context_version))

    def decode(self) -> None:
        looks, self._undecoded = sorted(self._undecoded, key=lambda look: look.at), []
        stacks = iter(self._loops.process.decode([look.reading for look in looks if look.reading]))
        for look in looks:
            if look.reading:
                self._frames, self._cpu_seconds = next(stacks), look.reading.position.cpu_seconds
                self._request = look.reading.request
            elif not look.is_asleep:
                self._frames = None
            self.is_held = self._count(look)

    def _count(self, look: _Look) -> bool:
        now, _, is_asleep, version = look
        frames, cpu_seconds = self._frames, self._cpu_seconds
        self._readings += 1
        if not frames:
            return False
        position = self._loops.position(frames)
        # A greenlet's stack doesn't show the loop that switched to it.
        if not (position.in_callback if position else self._type == "gevent" or is_in_greenlet(frames)):
            self._callback = None
            return False
        if not self._callback or self._callback.context_version != version:
            self._callback, self._running = _Callback(version, now, cpu_seconds), []
        # By CPU time, since waiting for a core or for the GIL is not the callback's fault.
        is_slow = cpu_seconds - self._callback.cpu_seconds >= SLOW_CALLBACK_SECONDS
        if len(self._blocked) + len(self._slow) < _MAX_STACKS:
            if is_asleep:
                self._blocked[tuple(frames)] += 1
            else:
                self._running.append(tuple(frames))
        if is_slow:
            self._slow.update(self._running)
            self._running = []
        if is_asleep or is_slow:
            self._longest = max(self._longest, now - self._callback.since)
        return is_asleep or self._callback.since < now

    @property
    def may_be_slow(self) -> bool:
        """Whether a callback has been running at several readings, but is not yet known to be slow."""
        return bool(self._callback) and len(self._running) > 1

    def running_task(self) -> RunningTask | None:
        """The stack of the task that the last reading found on the thread."""
        frames, coroutines = self._frames, self._loops.process.stacks.coroutines
        if not (self._callback and frames):
            return None
        if self._type == "gevent":
            return "greenlet", tuple(frames), self._request
        start = next((depth for depth, frame in enumerate(frames) if frame[:2] in coroutines), None)
        return None if start is None else ("asyncio", tuple(frames[start:]), self._request)

    def take_report(self) -> LoopReport:
        """The next report starts afresh."""
        report = LoopReport(
            type=self._type,
            readings=self._readings,
            blocked=[(list(stack), count) for stack, count in self._blocked.most_common()],
            slow=[(list(stack), count) for stack, count in self._slow.most_common()],
            longest_seconds=self._longest,
        )
        self._readings, self._longest, self._blocked, self._slow = 0, 0.0, Counter(), Counter()
        return report

    def skip(self, readings: int) -> None:
        """Counts readings that were left out, because the loop was not held and its thread hadn't run."""
        self._readings += readings


class Loops:
    """The event loops of a process, found from the stacks that are shown to it."""

    def __init__(self, process: InspectedProcess) -> None:
        self.process = process
        self.watches: dict[InspectedThread, LoopWatch] = {}
        self._exited: set[InspectedThread] = set()
        self._uvloop_callers: set[Frame] = set()

    def position(self, frames: Sequence[Frame]) -> LoopPosition | None:
        return loop_position(frames, self._uvloop_callers)

    def notice(self, thread: InspectedThread, frames: Sequence[Frame]) -> LoopPosition | None:
        """Starts to watch the thread if this stack shows that it runs a loop."""
        position = self.position(frames) or self._unmarked_position(frames)
        if position and thread not in self.watches:
            self.watches[thread] = LoopWatch(self, thread, position.type)
        return position

    def _unmarked_position(self, frames: Sequence[Frame]) -> LoopPosition | None:
        process = self.process
        if is_in_greenlet(frames) and process.has_imported(*_GEVENT_LOOPS):
            return LoopPosition("gevent", frames[0])
        depth = next((at for at, frame in enumerate(frames) if frame[:2] in process.stacks.coroutines), 0)
        if depth and process.has_imported("uvloop"):
            self._uvloop_callers.add(frames[depth - 1])
        return self.position(frames) if depth else None

    def copy(self, now: float, readings: Mapping[InspectedThread, ThreadReading]) -> None:
        """Takes a look at each. `readings` has those that have just been taken."""
        for thread, watch in self.watches.items():
            try:
                if thread.states and thread not in self._exited:
                    watch.copy(now, readings.get(thread))
            except ProcessLookupError:
                self._exited.add(thread)
            except BadRead:
                pass

    def decode(self) -> None:
        for watch in self.watches.values():
            watch.decode()

    def look(self, now: float, readings: Mapping[InspectedThread, ThreadReading] | None = None) -> bool:
        """Both steps. Returns whether any loop is blocked, or hasn't moved on."""
        self.copy(now, readings or {})
        self.decode()
        return any(watch.is_held for thread, watch in self.watches.items() if thread not in self._exited)

    def running_tasks(self) -> list[RunningTask]:
        watches = [watch for thread, watch in self.watches.items() if thread not in self._exited]
        return [task for watch in watches if (task := watch.running_task())]

    def take_reports(self) -> list[tuple[int, LoopReport]]:
        reports = [(thread.inner_id, watch.take_report()) for thread, watch in self.watches.items()]
        while self._exited:
            del self.watches[self._exited.pop()]
        return reports
