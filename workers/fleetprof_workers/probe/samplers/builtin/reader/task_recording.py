"""Samples where a process's tasks wait. Each tick is a snapshot of them all, and pauses nothing."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.model import TaskType
from fleetprof_workers.probe.samplers.builtin.reader.labels import (
    LabelKey,
    key_of,
)
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    End,
    Run,
    SampleReport,
    SamplingLimits,
    ThreadSamples,
)
from fleetprof_workers.probe.samplers.builtin.reader.pacing import Pacer
from fleetprof_workers.probe.samplers.builtin.reader.pool_jobs import PoolJobs
from fleetprof_workers.probe.samplers.builtin.reader.reports import Reports
from fleetprof_workers.probe.samplers.builtin.reader.task_labels import TaskLabels
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader

# The tasks of each type are reported as one thread. No real thread has these ids.
TASK_THREADS: dict[TaskType, tuple[int, str]] = {
    "asyncio": (-1, "asyncio tasks"),
    "greenlet": (-2, "greenlets"),
}
# A snapshot can take seconds, and the budget must hold all the same.
_MAX_SLOT_SECONDS = 60.0
_THREAD_SEARCH_SECONDS = 0.5
# In one tick: of all tasks, and of those that have one stack.
_MAX_LABELLED, _MAX_LABELLED_ALIKE = 128, 8
_Chain = tuple[TaskType, tuple[Frame, ...], LabelKey]


class TaskRecording:
    def __init__(self, loops: Loops, limits: SamplingLimits) -> None:
        self._loops, self._process = loops, loops.process
        self._reports, self._waits = Reports(loops.process.pid), WaitReader(loops.process)
        # Since the last message, by type and stack: the ticks that saw it, and its task-seconds.
        self._runs: dict[TaskType, dict[int, Run]] = defaultdict(dict)
        self._jobs = PoolJobs(loops.process, self._waits)
        self.end: End | None = None
        self._ticks = 0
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
        chains: dict[_Chain, float] = {}
        with suppress(BadRead, OSError):
            if now >= self._search_due_at:
                self._search_due_at = now + _THREAD_SEARCH_SECONDS
                self._find_loops()
            self._loops.look(now)
            reader = process.tasks
            chains = self._read_chains(slot_start)
            counts["reads"] += round(sum(chains.values())) + reader.changed
            counts["failed_reads"] += reader.changed
        if not process.runs_same_program():
            self.end, chains = "exec" if process.is_alive() else "exited", {}
        for (type, frames, labels), count in chains.items():
            stack = self._reports.numbers.number(frames, labels)
            _, ticks, task_seconds = self._runs[type].get(stack, (stack, 0, 0.0))
            self._runs[type][stack] = (stack, ticks + 1, task_seconds + count * seconds)
        counts["ticks"] += 1
        self._ticks += 1
        counts["sampled_seconds"] += seconds
        own_cpu = time.thread_time()
        self.pacer.charge(0.0, own_cpu - self._own_cpu)
        self._own_cpu = own_cpu
        self.pacer.plan_slot()

    def _read_chains(self, at: float) -> dict[_Chain, float]:
        """How many tasks have each stack and labels. Of many alike, a few are read and stand for all."""
        process, spans, tick = self._process, self._reports.spans, self._ticks
        labeller = TaskLabels(process, self._waits)
        stacks = labeller.read_stacks(few=_MAX_LABELLED)
        is_small = sum(len(tasks) for _, tasks in stacks) <= _MAX_LABELLED
        read, left = [], _MAX_LABELLED
        for frames, tasks in sorted(stacks, key=lambda chain: -len(chain[1])):
            count = len(tasks) if is_small else min(left, _MAX_LABELLED_ALIKE, len(tasks))
            read.append((frames, tasks, found := labeller.read(random.sample(tasks, count))))
            left -= len(found)
        jobs = self._jobs.read()
        # The pacer pays for this, by lowering the rate.
        self._waits.peers.resolve()
        for runner in spans.runners:
            spans.leave(runner, tick, at)
        chains = defaultdict[_Chain, float](float)
        for frames, tasks, found in read:
            if not found:
                chains[tasks[0].type, frames, ()] += len(tasks)
            for task, wait, request in found:
                if wait and wait.statement:
                    self._reports.repeats.add(task.address, wait.statement, frames[-len(task.steps) :])
                job = job if (job := jobs.get(task.address)) and job.is_for(request) else None
                labels = labeller.labels_of(job.wait if job else wait, request)
                stack = (frames + job.frames if job else frames), key_of(labels)
                key = (task.type, *stack)
                chains[key] += len(tasks) / len(found)
                # A request can be timed only if every task is read at every tick.
                if request and is_small and request.serial is not None:
                    spans.enter(task, request.serial, labels["request"], stack, tick, at)
        for type, frames, request in self._loops.running_tasks():
            chains[type, frames, key_of(labeller.labels_of(None, request))] += 1
        return chains

    def _find_loops(self) -> None:
        process = self._process
        process.look_for_libraries()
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
        self._reports.end_requests(self._ticks, until, is_last=is_last)
        message = self._reports.take(until, threads, (self.end or "done") if is_last else None)
        if self._reports.numbers.is_full:
            self._reports.numbers.restart()
        return message
