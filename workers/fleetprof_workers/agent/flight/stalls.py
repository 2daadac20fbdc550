"""Notices a thread that sits in the same frames of the application, and isn't waiting for work."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fleetprof.profile.frames.native import python_frames
from fleetprof.profile.meaning.application import is_in_request, is_in_top_function, own_frames, since_fork
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.entry_points import packages_of
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.meaning.wait_graph import has_workers
from fleetprof.profile.samples import StackFrame
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import Activity, SampleReport

# No rule can ask for a shorter stall, so shorter stays are not examined.
MIN_STALL_SECONDS = 1.0
# These don't poll, so a thread in one of them wakes only when its wait is over.
_UNTIMED_WAITS = ("result", "semaphore", "room", "pool")


class ThreadStall(NamedTuple):
    seconds: float
    thread: str
    # Outermost first.
    frames: Sequence[StackFrame]
    thread_id: int
    activity: Activity | None = None
    request: str = ""


@dataclass
class _Stay:
    place: Hashable
    frames: Sequence[StackFrame]
    seconds: float = 0.0
    thread: str = ""
    activity: Activity | None = None
    request: str = ""
    is_untimed: bool = False
    children_cpu_seconds: float = 0.0
    # Judged once it has lasted.
    is_stall: bool | None = None


def requests_in(message: SampleReport, first_number: int) -> dict[int, str]:
    """The request of each of its new stacks that has one, by the stack's number."""
    return {first_number + at: each["request"] for at, each in message.get("labels", ()) if "request" in each}


class StallWatch:
    """Give it every message, starting with one that restarts the numbering of stacks."""

    def __init__(self, target: TargetProcess) -> None:
        self._target = target
        self._frames: list[StackFrame] = []
        self._stacks: list[list[int]] = []
        # By the stack's number: its frames, its place, and whether it is a wait that doesn't poll.
        self._places: dict[int, tuple[Sequence[StackFrame], Hashable, bool]] = {}
        self._requests: dict[int, str] = {}
        self._stays: dict[int, _Stay] = {}
        self._packages: tuple[str, ...] = ()
        self._until: float | None = None

    def add(self, message: SampleReport) -> None:
        if message.get("restarts"):
            self._frames, self._stacks, self._places, self._requests = [], [], {}, {}
        self._requests |= requests_in(message, len(self._stacks))
        if message["since"] != self._until:
            self._stays = {}
        self._until = message["until"]
        self._frames += map(StackFrame._make, message["frames"])
        self._stacks += message["stacks"]
        stays, self._stays = self._stays, {}
        for thread in message["threads"]:
            stay = stays.get(thread["thread_id"])
            # A thread that has run since was served, and is back at the same line for more.
            if stay and stay.is_untimed and thread["cpu_seconds"]:
                stay = None
            for number, _, seconds in thread["runs"]:
                frames, place, is_untimed = self._places.get(number) or self._decode(number)
                stay = stay if stay and stay.place == place else _Stay(place, frames)
                stay.frames, stay.seconds, stay.is_untimed = frames, stay.seconds + seconds, is_untimed
                stay.request = self._requests.get(number, "")
            if stay and not thread["has_exited"]:
                stay.thread, stay.activity = thread["name"] or str(thread["thread_id"]), thread["activity"]
                self._stays[thread["thread_id"]] = stay

    def _decode(self, number: int) -> tuple[Sequence[StackFrame], Hashable, bool]:
        frames = since_fork(python_frames(self._frames[index] for index in self._stacks[number]))
        is_untimed = classify(frames, self._packages).wait in _UNTIMED_WAITS
        return self._places.setdefault(number, (frames, self._place(frames), is_untimed))

    def longest(self, now: float) -> ThreadStall | None:
        return next(self.stalls(now), None)

    def stalls(self, now: float) -> Iterator[ThreadStall]:
        """It may read source files, so it runs off the event loop. No new message means it hasn't run."""
        silence = max(now - (self._until or now), 0.0)
        stays = sorted(self._stays.copy().items(), key=lambda item: -item[1].seconds)
        delegates = cache(lambda: has_workers(stay.frames for _, stay in stays if not stay.is_untimed))
        for thread_id, stay in stays:
            if stay.seconds + silence < MIN_STALL_SECONDS:
                break
            if stay.is_stall is None:
                stay.is_stall = self._is_stall(stay, delegates)
            if stay.is_stall and self._is_served_by_children(stay):
                stay.seconds = -silence
            elif stay.is_stall:
                yield ThreadStall(
                    stay.seconds + silence, stay.thread, stay.frames, thread_id, stay.activity, stay.request
                )

    def _is_served_by_children(self, stay: _Stay) -> bool:
        """A launcher that waits for its children is not stalled while they work."""
        if is_in_request(stay.frames) or classify(stay.frames, self._packages).wait != "child":
            return False
        before = stay.children_cpu_seconds
        children = procfs.descendants(self._target.pid)
        stay.children_cpu_seconds = sum(procfs.cpu_seconds(pid) or 0.0 for pid in children)
        return stay.children_cpu_seconds != before

    def _own(self, frames: Sequence[StackFrame]) -> list[StackFrame]:
        return own_frames(frames, self._packages)

    def _place(self, frames: Sequence[StackFrame]) -> Hashable:
        """A library call that polls or retries counts as one place. But not under a thread's top function,
        where `trainer.fit()` or `server.run()` does all of the program's work in one call.
        """
        own, is_idle = self._own(frames), classify(frames, self._packages).status == "idle"
        return tuple(frames if not own or is_idle or self._is_at_top(frames) else own)

    def _is_at_top(self, frames: Sequence[StackFrame]) -> bool:
        """Whether the application is in the function with which the thread began, and not in a handler."""
        own = self._own(frames)
        callers = (f for f in frames[: frames.index(own[-1])] if f not in own and f.function != "<module>")
        is_started = all("starter" in roles(frame) or frame.file.startswith("<") for frame in callers)
        return is_started and is_in_top_function(frames, self._packages)

    def _is_stall(self, stay: _Stay, delegates: Callable[[], bool]) -> bool:
        frames = stay.frames
        if not self._own(frames):
            self._packages = tuple({*self._packages, *packages_of(self._target.command, [frames])})
            stay.place, self._places = self._place(frames), {}
        if not (own := self._own(frames)):
            return False
        status, wait, _, is_surely_blocked = classify(frames, self._packages)
        if status == "idle" or (wait == "event" and not is_surely_blocked):
            return False
        if wait == "result" and not is_in_request(frames):
            # It has handed its work to a pool. If that is stuck, the worker's own stay shows it.
            return not delegates()
        # Asleep in its own top function, a thread is between rounds, or reads from a queue or a socket.
        if own[-1] is frames[-1] and self._is_at_top(frames):
            return stay.activity == "running" or (
                stay.activity == "lock" and Sources(self._target).takes_a_lock(own[-1])
            )
        return True
