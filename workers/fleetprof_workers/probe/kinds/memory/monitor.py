"""Watches the target and the capture file's size until tracing ends, and records how it ended."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import NamedTuple

from fleetprof.common.text import format_bytes
from fleetprof.model.codes import WarningCode
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.memory.capture_file import CaptureFile
from fleetprof_workers.probe.kinds.memory.channel import TracerChannel, TracerMessage
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.disk_space import Reservation
from fleetprof_workers.probe.process.target import TargetProcess

_POLL_SECONDS = 0.05
# How long the target gets to stop tracing, for which it needs the GIL.
_STOP_SECONDS = 5.0
# After the target disconnects without a message, how long to wait to see whether it has died.
_EXIT_SECONDS = 1.0
_USAGE = re.compile(r"(\d{1,12}) \d+ ([1-9]\d{0,11}) (\d{1,12}) ")
_PARTIAL = "The profile has what was recorded until then."


class MemoryReading(NamedTuple):
    total_bytes: int
    # Excludes mapped files, such as the capture file.
    anonymous_bytes: int
    # Only the target can count these. It is 0 in the agent's own readings.
    small_objects: int


@dataclass
class TraceOutcome:
    before: MemoryReading | None
    after: MemoryReading | None
    elapsed: float = 0.0
    # Whether the target is known to have stopped writing the capture file.
    finished: bool = False


def _parse_usage(text: str) -> MemoryReading | None:
    """Parses a count of small objects, followed by the text of /proc/PID/statm."""
    if not (found := _USAGE.match(text)):
        return None
    objects, resident, shared = map(int, found.groups())
    return MemoryReading(resident * procfs.PAGE_BYTES, (resident - shared) * procfs.PAGE_BYTES, objects)


def _usage_of(target: TargetProcess) -> MemoryReading | None:
    """Returns None once the process is exiting and has released its memory."""
    usage = _parse_usage("0 " + procfs.read_text(f"/proc/{target.pid}/statm"))
    return usage if target.is_alive() else None


async def wait_for_end(
    capture: Capture, channel: TracerChannel, file: CaptureFile, started: TracerMessage
) -> TraceOutcome:
    target, duration = capture.target, capture.options.duration
    began = time.monotonic()
    capture.began_at(began)
    outcome = TraceOutcome(_parse_usage(started.text), _usage_of(target))
    stop_requested_at: float | None = None
    too_large = disk_is_full = False
    space = Reservation(file.fd, file.limit_bytes)
    space.extend()
    while True:
        last = await channel.next_message(_POLL_SECONDS)
        outcome.elapsed = time.monotonic() - began
        if last or not (usage := _usage_of(target)):
            break
        outcome.after = usage
        if stop_requested_at is None:
            too_large = file.size >= file.limit_bytes
            disk_is_full = not (too_large or space.extend())
            is_over = capture.stop.is_set() or outcome.elapsed > duration + _POLL_SECONDS
            if too_large or disk_is_full or is_over:
                stop_requested_at = outcome.elapsed
                channel.request_stop()
        elif outcome.elapsed > stop_requested_at + _STOP_SECONDS:
            break

    # The target may have sent a message just before it died.
    last = last or await channel.next_message(_POLL_SECONDS)
    if last and last.event == "ended":
        outcome.finished = True
        outcome.after = _parse_usage(last.text) or outcome.after
        capture.profile.partial = outcome.elapsed < duration - _POLL_SECONDS and last.cause != "time"
        if last.cause == "exit":
            capture.warn(
                WarningCode.TARGET_EXITED,
                f"Pid {target.pid} exited after {outcome.elapsed:.1f} s of tracing.",
            )
    else:
        outcome.finished = await _exits(target, _EXIT_SECONDS if last else 0.0)
        capture.profile.partial = outcome.elapsed < duration
        _warn_of_unclean_end(capture, outcome, disconnected=last is not None)
    if too_large:
        capture.warn(
            WarningCode.CAPTURE_TOO_LARGE,
            f"Tracing ended after {outcome.elapsed:.1f} s, when the capture file reached "
            f"{format_bytes(file.limit_bytes)} ({file.limited_by}).",
        )
    if disk_is_full:
        capture.warn(
            WarningCode.TRACING_INTERRUPTED,
            f"Tracing ended after {outcome.elapsed:.1f} s, because the agent's temporary folder is full. "
            f"{_PARTIAL} Free some space there, or point TMPDIR at another disk.",
        )
    return outcome


async def _exits(target: TargetProcess, within_seconds: float) -> bool:
    deadline = time.monotonic() + within_seconds
    while _usage_of(target):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.01)
    return True


def _warn_of_unclean_end(capture: Capture, outcome: TraceOutcome, *, disconnected: bool) -> None:
    pid, when = capture.target.pid, f"after {outcome.elapsed:.1f} s"
    if outcome.finished:
        capture.warn(
            WarningCode.TARGET_EXITED,
            f"Pid {pid} died {when} of tracing, without running its exit handlers: it was killed, as by the "
            f"OOM killer, or it crashed or called os._exit. {_PARTIAL}",
        )
    elif disconnected:
        capture.warn(
            WarningCode.TRACING_INTERRUPTED,
            f"Pid {pid} disconnected {when}, as a process does when it calls exec. {_PARTIAL}",
        )
    else:
        capture.warn(
            WarningCode.STILL_TRACING,
            f"Pid {pid} had not stopped tracing {when}, because it is stopped or a thread keeps the GIL. "
            f"Tracing will stop when it runs Python code again. {_PARTIAL}",
        )
