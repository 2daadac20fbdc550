"""Builds a sampled profile from its collectors."""

from dataclasses import replace
from heapq import nlargest
from typing import NamedTuple

from fleetprof.common.amounts import format_seconds
from fleetprof.common.source_paths import BOOTSTRAP_FILE
from fleetprof.model.codes import WarningCode
from fleetprof.profile.frames.native import python_frames
from fleetprof.profile.meaning.steps import steps_of
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.noise import few_samples_warning, variance_inflation
from fleetprof.profile.samples import RARE_STACKS, StackFrame, add_up
from fleetprof.profile.sums import heaviest, sum_by_key
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.sampled.compiled_calls import find_compiled_call, native_thread_seconds
from fleetprof_workers.probe.kinds.source_text import SourceText
from fleetprof_workers.probe.kinds.waits.locks import mark_lock_waits
from fleetprof_workers.probe.kinds.waits.watch import Watch
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.samplers.base import Collector

# Blocks of unordered samples up to this share of a capture don't affect its estimate of noise.
_ORDERLY_SHARE = 0.02
# A pool's thread may spend more time idle, and under the lock, than waiting for it.
_WAITING_STACKS = 4


class SampledProcess(NamedTuple):
    """What was gathered of one process."""

    collector: Collector
    # None for a profile from the flight recorder.
    watch: Watch | None
    source_text: SourceText
    # Made while the process was alive, for the kinds whose findings need the source.
    sources: Sources | None = None


def assemble(capture: Capture, sampled: list[SampledProcess]) -> None:
    for collector, watch, source_text, sources in sampled:
        collector.finish()
        process = collector.process
        capture.profile.processes.append(process)
        for thread in process.threads:
            _drop_launch_wait(capture.profile, thread)
        waits = [(thread, stack) for thread in process.threads for stack in _waiting_stacks(capture, thread)]
        # The pid of a process that ended long ago may be another's by now.
        if process.exit is None and (watch or collector.target.is_alive()):
            mark_lock_waits(capture, collector.target, process, waits)
            source_text.add(process)
        if capture.options.kind == "wall" and not capture.samples.block_seconds:
            process.steps = steps_of(capture.profile, process)
        if repeated := process.repeated_statements:
            files = sources or Sources(collector.target)
            process.repeated_statements = [each for each in repeated if files.is_in_for_loop(each.loop)]
        if sources:
            process.explicit_collection = _explicit_collection(capture.profile, process, sources)
        if sources and capture.options.kind == "cpu" and not capture.options.native:
            process.compiled_call = find_compiled_call(capture.profile, process, sources)
        watched = watch.cpu_of_old_threads() if watch else {}
        process.native_thread_cpu_seconds = native_thread_seconds(capture.profile, process, watched)
        if watch:
            watch.add_to(process)
    if warning := few_samples_warning(capture.profile):
        capture.profile.warnings.append(warning)
    _note_lost_detail(capture)


def _explicit_collection(profile: Profile, process: ProfiledProcess, sources: Sources) -> StackFrame | None:
    runs = [run for thread in process.threads for run in thread.runs if profile.is_collection(run.stack)]
    by_line = sum_by_key((frame, run.weight) for run in runs for frame in profile.frames_of(run.stack)[-2:-1])
    line = heaviest(by_line) if by_line else None
    return (
        line
        if line and 2 * by_line[line] > sum(by_line.values()) and sources.collects_garbage(line)
        else None
    )


def _note_lost_detail(capture: Capture) -> None:
    profile, block_seconds = capture.profile, capture.samples.block_seconds
    if share := capture.samples.folded_share:
        capture.warn(
            WarningCode.STACKS_FOLDED,
            f"There were too many distinct stacks, so the rarest, with {share:.1%} of the time, were cut "
            f"short and end in {RARE_STACKS.function}. The total is exact, but the functions that were "
            "cut off show too little. A shorter capture has fewer stacks.",
        )
    if not block_seconds:
        return
    capture.warn(
        WarningCode.ORDER_LOST,
        "There were too many samples to keep their order, so it was lost within stretches of "
        f"{format_seconds(min(block_seconds, profile.elapsed))}. The totals are exact.",
    )
    for process in profile.processes:
        if block_seconds > _ORDERLY_SHARE * process.elapsed:
            # Runs that have been added up would read as long phases of one function.
            threads = [replace(thread, runs=add_up(thread.runs)) for thread in process.threads]
            unordered = replace(process, threads=threads)
            process.variance_inflation = variance_inflation(profile, unordered)


def _drop_launch_wait(profile: Profile, thread: Thread) -> None:
    """A command that the CLI launches first waits for the profiler. Leave that wait out of its profile."""

    def is_held(stack: int) -> bool:
        frame = python_frames(profile.frames_of(stack))[-1]
        return frame.function == "_wait_for_the_profiler" and frame.file.endswith(BOOTSTRAP_FILE)

    if thread.dump and is_held(thread.dump.stack):
        thread.dump = None
        held = sum(run.samples for run in thread.runs if is_held(run.stack))
        thread.runs = [run for run in thread.runs if not is_held(run.stack)]
        for index, count in enumerate(thread.samples_by_slice):
            thread.samples_by_slice[index], held = max(count - held, 0), max(held - count, 0)


def _waiting_stacks(capture: Capture, thread: Thread) -> list[int]:
    """The stacks in which a thread may have waited on a futex, the heaviest first."""
    if not thread.readings.get("lock"):
        return []
    if capture.options.kind == "wall" and thread.runs:
        runs = nlargest(_WAITING_STACKS, capture.profile.by_frames(thread.runs), key=lambda run: run.weight)
        return [run.stack for run in runs]
    return [thread.dump.stack] if thread.dump and thread.dump.activity == "lock" else []
