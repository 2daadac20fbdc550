"""The samples of a recording, kept until they are sent to the agent."""

from typing import Literal

from fleetprof_workers.agent.cpython.code import Frame
from fleetprof_workers.agent.linux.scheduler import Position
from fleetprof_workers.agent.samplers.builtin.reader.messages import ThreadProgress
from fleetprof_workers.agent.samplers.builtin.reader.target import Thread

Activity = Literal["running", "gil", "lock", "other"]


class StackNumbers:
    """Numbers each distinct frame and stack, so that each is sent once."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[Frame, ...], int] = {}
        self._new_frames: list[Frame] = []
        self._new_stacks: list[list[int]] = []

    def number(self, frames: list[Frame]) -> int:
        stack = tuple(frames)
        number = self._stacks.get(stack)
        if number is None:
            number = self._stacks[stack] = len(self._stacks)
            for frame in frames:
                if frame not in self._frames:
                    self._frames[frame] = len(self._frames)
                    self._new_frames.append(frame)
            self._new_stacks.append([self._frames[frame] for frame in frames])
        return number

    def take_new(self) -> tuple[list[Frame], list[list[int]]]:
        new, self._new_frames, self._new_stacks = (self._new_frames, self._new_stacks), [], []
        return new


class Track:
    """One thread in a recording."""

    def __init__(self, thread: Thread, first_schedstat: bytes, *, last_ran_tick: int) -> None:
        self.thread, self.name = thread, ""
        self._first, self.schedstat = first_schedstat.split(), first_schedstat
        # True while `schedstat` is from a moment when it was off its core, and all else here is as of then.
        self.is_settled = False
        self.last_ran_tick = last_ran_tick
        self.state = "R"
        self.activity: Activity | None = None
        self.activity_is_stale = True
        self.readings: dict[Activity, int] = {}
        self.has_samples = self.has_exited = False
        self._runs: list[tuple[int, int, float]] = []
        # The stack that it counts for at every tick, and the tick and the time at which that began.
        self._current: int | None = None
        self._since = (0, 0.0)

    def note(self, position: Position) -> None:
        self.schedstat, self.state, self.is_settled = position.schedstat, position.state, not position.on_core
        self.activity_is_stale = True

    def add(self, stack: int, samples: int, seconds: float) -> None:
        self.has_samples = True
        if self._runs and self._runs[-1][0] == stack:
            _, earlier_samples, earlier_seconds = self._runs.pop()
            samples, seconds = samples + earlier_samples, seconds + earlier_seconds
        self._runs.append((stack, samples, seconds))

    def stay_in(self, stack: int | None, tick: int, at: float) -> None:
        """From this tick on it counts for `stack`, at no cost for each further tick."""
        tick, at = max((tick, at), self._since)
        if self._current is not None and tick > self._since[0]:
            self.add(self._current, tick - self._since[0], at - self._since[1])
        self._current, self._since = stack, (tick, at)
        self.has_samples |= stack is not None

    def take_progress(self, tick: int, at: float) -> ThreadProgress:
        self.stay_in(self._current, tick, at)
        runs, self._runs = self._runs, []
        cpu, waited, _ = (
            int(now) - int(then) for now, then in zip(self.schedstat.split(), self._first, strict=True)
        )
        return ThreadProgress(
            thread_id=self.thread.inner_id,
            name=self.name,
            runs=runs,
            has_exited=self.has_exited,
            cpu_seconds=cpu / 1e9,
            run_queue_seconds=waited / 1e9,
            readings=self.readings,
        )
