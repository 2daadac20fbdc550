"""Builds a sampled profile from its recorders."""

from typing import NamedTuple

from fleetprof.common.source_paths import BOOTSTRAP_FILE
from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Profile, Thread, add_up
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.source_text import SourceText
from fleetprof_workers.agent.kinds.waits.locks import mark_lock_waits
from fleetprof_workers.agent.kinds.waits.watch import Watch
from fleetprof_workers.agent.samplers.base import Recorder

_FEW_SAMPLES = 50


class Sampled(NamedTuple):
    """What was gathered of one process."""

    recorder: Recorder
    # None for the past.
    watch: Watch | None
    source_text: SourceText


def assemble(capture: Capture, sampled: list[Sampled]) -> None:
    for recorder, watch, source_text in sampled:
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
        if watch:
            watch.add_to(process)
    samples = sum(run.samples for run in capture.profile.totals())
    # One sample of tasks can stand for thousands.
    if 0 < samples < _FEW_SAMPLES and not capture.profile.tasks:
        points = min(100, 100 / samples**0.5)
        capture.warn(
            WarningCode.FEW_SAMPLES,
            f"Only {plural(samples, 'sample')}: a share can be off by {points:.0f} points. "
            "Profile for longer, or while the process is busier.",
        )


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
