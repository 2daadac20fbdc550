"""Samples where a process's tasks wait. Each tick is a snapshot of them all, and pauses nothing."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fleetprof_workers.agent.cpython.code import Frame
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.cpython.tasks.model import TaskType
from fleetprof_workers.agent.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.agent.samplers.builtin.reader.messages import (
    End,
    Run,
    SampleReport,
    SamplingLimits,
    ThreadSamples,
)
from fleetprof_workers.agent.samplers.builtin.reader.pacing import Pacer
from fleetprof_workers.agent.samplers.builtin.reader.reports import Reports

# The tasks of each type are reported as one thread. No real thread has these ids.
TASK_THREADS: dict[TaskType, tuple[int, str]] = {
    "asyncio": (-1, "asyncio tasks"),
    "greenlet": (-2, "greenlets"),
}
# A snapshot can take seconds, and the budget must hold all the same.
_MAX_SLOT_SECONDS = 60.0
_THREAD_SEARCH_SECONDS = 0.5


class TaskRecording:
    def __init__(self, loops: Loops, limits: SamplingLimits) -> None:
        self._loops, self._process = loops, loops.process
        self._reports = Reports(loops.process.pid)
        # Since the last message, by type and stack: the ticks that saw it, and its task-seconds.
        self._runs: dict[TaskType, dict[int, Run]] = defaultdict(dict)
        self.end: End | None = None
        self.began_at = self._search_due_at = self._reports.since
        self.pacer = Pacer(limits, self.began_at, _MAX_SLOT_SECONDS)
        self._own_cpu = time.thread_time()

    def close(self) -> None:
        pass

    def choose_core(self) -> None:
        pass

    def tick_while_steady(self, until: float, wake_on: Sequence[int]) -> bool:
        return False

    def tick(self, ends_at: float) -> None:
        process, counts, now = self._process, self._reports.counts, time.monotonic()
        slot_start = self.pacer.slot_start
        seconds = min(self.pacer.end_slot(now), ends_at - slot_start)
        chains: Counter[tuple[TaskType, tuple[Frame, ...]]] = Counter()
        with suppress(BadRead, OSError):
            if now >= self._search_due_at:
                self._search_due_at = now + _THREAD_SEARCH_SECONDS
                self._find_loops()
            self._loops.look(now)
            reader = process.tasks
            chains = reader.chains() + Counter(self._loops.running_tasks())
            counts["reads"] += chains.total() + reader.changed
            counts["failed_reads"] += reader.changed
        if not process.runs_same_program():
            self.end, chains = "exec" if process.is_alive() else "exited", Counter()
        for (type, frames), count in chains.items():
            stack = self._reports.numbers.number(frames)
            _, ticks, task_seconds = self._runs[type].get(stack, (stack, 0, 0.0))
            self._runs[type][stack] = (stack, ticks + 1, task_seconds + count * seconds)
        counts["ticks"] += 1
        counts["sampled_seconds"] += seconds
        own_cpu = time.thread_time()
        self.pacer.charge(0.0, own_cpu - self._own_cpu)
        self._own_cpu = own_cpu
        self.pacer.plan_slot()

    def _find_loops(self) -> None:
        process = self._process
        process.list_threads()
        process.match_states()
        for thread in [t for t in process.threads.values() if t.states and t not in self._loops.watches]:
            with suppress(BadRead, ProcessLookupError):
                (frames,) = process.decode([process.read(thread, thread.position())])
                self._loops.notice(thread, frames or [])

    def next_message(self, until: float, *, is_last: bool) -> SampleReport:
        self.pacer.count_plan(self._reports.counts)
        threads = [
            ThreadSamples(
                thread_id=thread_id,
                name=name,
                runs=list(self._runs[type].values()),
                cpu_runs=[],
                has_exited=False,
                cpu_seconds=0.0,
                run_queue_seconds=0.0,
                activity=None,
                readings={},
            )
            for type, (thread_id, name) in TASK_THREADS.items()
        ]
        self._runs.clear()
        message = self._reports.take(until, threads, (self.end or "done") if is_last else None)
        if self._reports.numbers.is_full:
            self._reports.numbers.restart()
        return message
