"""What can be said of event loops without reading their tasks, which py-spy can't."""

from fleetprof.model.codes import WarningCode
from fleetprof.profile.meaning.event_loops import is_in_greenlet, loop_position
from fleetprof.profile.model import LoopUse, ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture

# A sampled process that used less of a core than this has not moved on since its first dump.
_STILL_CPU = 0.01


def add_event_loops(capture: Capture, process: ProfiledProcess) -> None:
    profile, runs_a_loop = capture.profile, False
    is_still = process.cpu_seconds is None or process.cpu_seconds < _STILL_CPU * process.elapsed
    for thread in process.threads:
        if capture.options.tasks:
            # These are not task-seconds, and must not be merged or compared with any.
            thread.runs = []
        if not (dump := thread.dump):
            continue
        frames = [frame for frame in profile.frames_of(dump.stack) if frame.file.endswith((".py", ">"))]
        position = loop_position(frames)
        runs_a_loop |= bool(position) or (is_in_greenlet(frames) and any("gevent" in f.file for f in frames))
        if position and position.in_callback and is_still and dump.activity in ("lock", "other"):
            thread.loop = LoopUse(type=position.type, readings=1, blocked=[(dump.stack, 1)])
    if runs_a_loop or capture.options.tasks:
        capture.warn(
            WarningCode.TASKS_NOT_SHOWN,
            f"The tasks of pid {process.pid} (Python {process.python}) are not shown, because it was read by "
            "py-spy, which sees only threads. Tasks need the builtin sampler.",
        )
