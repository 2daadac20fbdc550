"""Turns py-spy's dumps and recordings into a process's threads, with warnings about their accuracy."""

import asyncio
from collections import defaultdict
from functools import cache, partial
from itertools import groupby

from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Dump, ProfiledProcess, Segment, Thread
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.sample_store import Runs
from fleetprof_workers.probe.process import sources
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.accuracy import compare_totals
from fleetprof_workers.probe.samplers.pyspy.output import DumpedThread, PySpyOutput
from fleetprof_workers.probe.samplers.pyspy.threads import KernelState, ThreadWatch
from fleetprof_workers.probe.samplers.pyspy.wakeup_filter import without_woken_samples


def build_threads(
    capture: Capture, watch: ThreadWatch, dumped: list[DumpedThread], states: dict[int, KernelState]
) -> list[Thread]:
    threads = []
    for one in dumped:
        thread_id = one.kernel_id or watch.kernel_id(one.pthread_id)
        dump = Dump(
            stack=capture.table.stack(one.frames), active=one.active, owns_gil=one.owns_gil, locals=one.locals
        )
        if thread_id in states:
            dump.state, dump.activity, dump.wait_channel = states[thread_id]
            # py-spy calls a thread active whenever it can't find its state.
            dump.active = dump.state == "R" or (one.active and one.owns_gil and dump.activity == "gil")
        # Threads have names only once the program has imported `threading`.
        name = one.name or ("MainThread" if thread_id == watch.main_thread_id else "")
        threads.append(Thread(thread_id=thread_id, name=name, dump=dump))
    return threads


class Samples:
    """What py-spy's runs on one process gave."""

    def __init__(self, capture: Capture, watch: ThreadWatch) -> None:
        self._capture, self._store, self._watch = capture, capture.samples, watch
        # Both by the kernel's thread id.
        self.runs: dict[int, Runs] = defaultdict(self._store.new_runs)
        self._names: dict[int, str] = {}

    async def add(self, recording: PySpyOutput, segment: Segment, began_at: float) -> None:
        # py-spy would weigh a sample as 1/rate even when it lags. A failed tick stands for no time.
        good_ticks = max([segment.ticks - recording.errors, 1, *(len(t.samples) for t in recording.threads)])
        weight = segment.elapsed / good_ticks
        frames = [self._store.shared(frame) for frame in recording.frames]
        for sampled in recording.threads:
            thread_id = self._watch.kernel_id(sampled.thread_id)
            self._names.setdefault(thread_id, sampled.name)
            counted = ((stack, len(list(repeats))) for stack, repeats in groupby(sampled.samples))
            runs = ((tuple(frames[i] for i in stack), count, count * weight) for stack, count in counted)
            self._store.add(self.runs[thread_id], runs, began_at)
            # The collectors of a tree share the store, so this has to run on the event loop.
            await asyncio.sleep(0)

    def add_to(self, process: ProfiledProcess, target: TargetProcess) -> None:
        capture, watch = self._capture, self._watch
        threads = {thread.thread_id: thread for thread in process.threads}
        for thread_id, runs in self.runs.items():
            thread = threads.setdefault(thread_id, Thread(thread_id=thread_id))
            thread.name = thread.name or self._names[thread_id]
            capture.add_runs(thread, runs)
        process.threads = list(threads.values())
        process.run_queue_seconds = round(watch.run_queue_seconds(), 6)
        pauses = sum(segment.ticks for segment in process.segments if segment.mode == "pausing")
        only_sleeps = cache(partial(sources.only_sleeps, target))
        for thread in process.threads:
            thread.cpu_seconds = watch.cpu_seconds(thread.thread_id)
            thread.readings = dict(watch.readings.get(thread.thread_id, {}))
            if capture.options.kind == "cpu":
                thread.runs = without_woken_samples(
                    capture.profile, thread, pauses=pauses, elapsed=process.elapsed, only_sleeps=only_sleeps
                )


def warn_torn(capture: Capture, target: TargetProcess, obstacle: str | None = None) -> None:
    """`obstacle` is why it wasn't paused though that was asked for."""
    why = f", because {obstacle}" if obstacle else ""
    capture.warn(
        WarningCode.TORN_STACKS,
        f"py-spy read pid {target.pid} without pausing it{why}. A stack that changed while it was read can "
        "mix frames of different calls: trust the outer callers more than very short inner ones.",
    )


def warn_about_totals(capture: Capture, process: ProfiledProcess, why_only_gil: str | None) -> None:
    """Compares a CPU profile with the CPU time that the kernel counted."""
    if process.cpu_seconds is None:
        return
    total, counted = process.total, process.cpu_seconds
    samples = sum(run.samples for thread in process.threads for run in thread.runs)
    noise = 0.2 * counted + (3 * samples**0.5 + 3) * process.elapsed / max(process.ticks, 1)
    comparison = compare_totals(process)
    if why_only_gil:
        capture.warn(
            WarningCode.GIL_ONLY,
            f"Only the holder of the GIL in pid {process.pid} was sampled, because {why_only_gil}. "
            f"Native code that releases the GIL is missing; kind `wall` shows it. {comparison}",
        )
    elif total > counted + noise:
        starved = (process.run_queue_seconds or 0) > (total - counted) / 2
        cause = "waiting for a free core" if starved else "briefly woken, as when they compete for the GIL,"
        capture.warn(WarningCode.OVERCOUNTED, f"{comparison} Threads that are {cause} count as running too.")
    elif total < counted - noise - 0.02 * process.elapsed:
        capture.warn(
            WarningCode.UNDERCOUNTED,
            f"{comparison} The rest was spent in threads that run no Python code, in waking up, or in bursts "
            "that were over before py-spy got a core.",
        )
