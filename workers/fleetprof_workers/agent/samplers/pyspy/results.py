"""Turns py-spy's recordings into a process's threads, with warnings about their accuracy."""

import asyncio
from collections import defaultdict
from functools import cache, partial
from itertools import groupby

from fleetprof.common.text import format_value
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import ProfiledProcess, Segment, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.capture.sample_store import Runs
from fleetprof_workers.agent.process import sources
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.pyspy.output import PySpyOutput
from fleetprof_workers.agent.samplers.pyspy.threads import ThreadWatch
from fleetprof_workers.agent.samplers.pyspy.wakeup_filter import without_woken_samples


class Samples:
    """What py-spy's runs on one process gave."""

    def __init__(self, capture: Capture, watch: ThreadWatch) -> None:
        self._store, self._watch = capture.samples, watch
        # Both by the kernel's thread id.
        self.runs: dict[int, Runs] = defaultdict(self._store.new_runs)
        self.names: dict[int, str] = {}

    async def add(self, recording: PySpyOutput, segment: Segment, began_at: float) -> None:
        # py-spy would weigh a sample as 1/rate even when it lags. A failed tick stands for no time.
        good_ticks = max([segment.ticks - recording.errors, 1, *(len(t.samples) for t in recording.threads)])
        weight = segment.elapsed / good_ticks
        frames = [self._store.shared(frame) for frame in recording.frames]
        for sampled in recording.threads:
            thread_id = self._watch.kernel_id(sampled.thread_id)
            self.names.setdefault(thread_id, sampled.name)
            counted = ((stack, len(list(repeats))) for stack, repeats in groupby(sampled.samples))
            runs = ((tuple(frames[i] for i in stack), count, count * weight) for stack, count in counted)
            self._store.add(self.runs[thread_id], runs, began_at)
            # The collectors of a tree share the store, so this has to run on the event loop.
            await asyncio.sleep(0)


def add_samples(
    capture: Capture, target: TargetProcess, process: ProfiledProcess, samples: Samples, watch: ThreadWatch
) -> None:
    threads = {thread.thread_id: thread for thread in process.threads}
    for thread_id, runs in samples.runs.items():
        thread = threads.setdefault(thread_id, Thread(thread_id=thread_id))
        thread.name = thread.name or samples.names[thread_id]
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
    comparison = (
        f"The samples of pid {process.pid} add up to {format_value(total, 'seconds')}, and the kernel "
        f"counted {format_value(counted, 'seconds')} of CPU time."
    )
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
