"""Builds a sampled profile from its recorders."""

from typing import NamedTuple

from fleetprof.common.source_paths import BOOTSTRAP_FILE
from fleetprof.profile.model import Profile, Thread, add_up
from fleetprof.profile.noise import few_samples_warning
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.sampled.compiled_calls import find_compiled_call
from fleetprof_workers.agent.kinds.source_text import SourceText
from fleetprof_workers.agent.kinds.waits.locks import mark_lock_waits
from fleetprof_workers.agent.kinds.waits.watch import Watch
from fleetprof_workers.agent.process.sources import Sources
from fleetprof_workers.agent.samplers.base import Recorder


class Sampled(NamedTuple):
    """What was gathered of one process."""

    recorder: Recorder
    # None for the past.
    watch: Watch | None
    source_text: SourceText
    # Set if calls of compiled code are to be looked for.
    sources: Sources | None = None


def assemble(capture: Capture, sampled: list[Sampled]) -> None:
    for recorder, watch, source_text, sources in sampled:
        recorder.finish()
        process = recorder.process
        capture.profile.processes.append(process)
        for thread in process.threads:
            _drop_launch_wait(capture.profile, thread)
        waits = [
            (thread, waits_in)
            for thread in process.threads
            if (waits_in := _waiting_stack(capture, thread)) is not None
        ]
        # The pid of a process that ended long ago may be another's by now.
        if process.exit is None:
            mark_lock_waits(capture, recorder.target, process, waits)
            source_text.add(process)
        if sources:
            process.compiled_call = find_compiled_call(capture.profile, process, sources)
        if watch:
            watch.add_to(process)
    if warning := few_samples_warning(capture.profile):
        capture.profile.warnings.append(warning)


def _drop_launch_wait(profile: Profile, thread: Thread) -> None:
    """A command that the CLI launches first waits for the profiler. Leave that wait out of its profile."""

    def is_held(stack: int) -> bool:
        frame = profile.frames[profile.stacks[stack][-1]]
        return frame.function == "_wait_for_the_profiler" and frame.file.endswith(BOOTSTRAP_FILE)

    if thread.dump and is_held(thread.dump.stack):
        thread.dump = None
        held = sum(run.samples for run in thread.runs if is_held(run.stack))
        thread.runs = [run for run in thread.runs if not is_held(run.stack)]
        for index, count in enumerate(thread.samples_by_slice):
            thread.samples_by_slice[index], held = max(count - held, 0), max(held - count, 0)


def _waiting_stack(capture: Capture, thread: Thread) -> int | None:
    """The stack in which a thread waited on a futex, if this capture shows it."""
    if not thread.readings.get("lock"):
        return None
    if capture.options.kind == "wall" and thread.runs:
        return max(add_up(thread.runs), key=lambda run: run.weight).stack
    return thread.dump.stack if thread.dump and thread.dump.activity == "lock" else None
