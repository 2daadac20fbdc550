"""Notices a process that someone else has stopped. The agent never resumes it: that may be on purpose."""

import asyncio
import time
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.target import TargetProcess

_POLL_SECONDS = 0.05
# A tracer such as strace stops its process at each system call, but only for a moment.
_TRACER_SECONDS = 0.2


async def stay_stopped(pids: list[int], seconds: float) -> bool:
    """Whether all are stopped, and don't run for that long. It returns as soon as one does."""

    def read() -> list[procfs.Schedule | None] | None:
        stats = map(procfs.stat, pids)
        if all(stat and stat.state in "Tt" for stat in stats):
            return [procfs.schedule(pid, pid) for pid in pids]
        return None

    first, deadline = read(), time.monotonic() + seconds
    while first and read() == first:
        if time.monotonic() >= deadline:
            return True
        await asyncio.sleep(_POLL_SECONDS)
    return False


def how_to_resume(pid: int) -> str | None:
    """A sentence, if a signal has stopped it."""
    stat = procfs.stat(pid)
    return f"Pid {pid} is stopped now: `kill -CONT {pid}` resumes it." if stat and stat.state == "T" else None


async def mark_stopped(capture: Capture) -> None:
    """Sets `stopped` for each process. Call it when the capture has released its locks."""
    stats = [(process, procfs.stat(process.pid)) for process in capture.profile.processes]
    await asyncio.gather(
        *(_mark(capture, process, stat) for process, stat in stats if stat and stat.state in "Tt")
    )


async def _mark(capture: Capture, process: ProfiledProcess, stat: procfs.Stat) -> None:
    pid = process.pid
    if sentence := how_to_resume(pid):
        process.stopped = "signal"
        capture.warn(WarningCode.TARGET_STOPPED, sentence)
    elif await stay_stopped([pid], _TRACER_SECONDS):
        target = TargetProcess(pid, stat.start_ticks, 0, [], None)
        with suppress(FleetprofError), capture.node.locks.try_hold(target) as lock:
            # While another capture has the lock, the tracer may be that capture's.
            if lock is not None and (reason := target.reason_not_to_pause()):
                process.stopped = "tracer"
                capture.warn(WarningCode.TARGET_STOPPED, f"Pid {pid} is stopped now, and {reason}.")
