"""Watching a target while it is traced, until tracing is over."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import NamedTuple

from fleetprof.common.text import format_bytes
from fleetprof.model.codes import WarningCode
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.memory.capture_file import CaptureFile
from fleetprof_workers.agent.kinds.memory.channel import Channel, Message
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.process.target import Target

_POLL_SECONDS = 0.05
# How long the target gets to stop tracing, for which it needs the GIL.
_STOP_SECONDS = 5.0
# From hanging up without a word until the process is seen to be dead.
_DYING_SECONDS = 1.0
_USAGE = re.compile(r"(\d{1,12}) \d+ ([1-9]\d{0,11}) (\d{1,12}) ")
_UNTIL_THEN = "This is what was recorded until then."


class Usage(NamedTuple):
    total_bytes: int
    # Without mapped files, among them the capture file.
    anonymous_bytes: int
    # Only the target can count them; 0 where it didn't.
    small_objects: int


@dataclass
class Window:
    before: Usage | None
    after: Usage | None
    elapsed: float = 0.0
    # Whether the target is known to have stopped writing the capture file.
    finished: bool = False


def _parse_usage(text: str) -> Usage | None:
    """A count of small objects, then a statm."""
    if not (found := _USAGE.match(text)):
        return None
    objects, resident, shared = map(int, found.groups())
    return Usage(resident * procfs.PAGE_BYTES, (resident - shared) * procfs.PAGE_BYTES, objects)


def _usage_of(target: Target) -> Usage | None:
    """None once the process has let go of its memory."""
    usage = _parse_usage("0 " + procfs.read_text(f"/proc/{target.pid}/statm"))
    return usage if target.is_alive() else None


async def watch(capture: Capture, channel: Channel, file: CaptureFile, started: Message) -> Window:
    target, duration = capture.target, capture.options.duration
    began = time.monotonic()
    capture.began_at(began)
    window = Window(_parse_usage(started.text), _usage_of(target))
    asked_at: float | None = None
    too_large = False
    while True:
        last = await channel.next_message(_POLL_SECONDS)
        window.elapsed = time.monotonic() - began
        if last or not (usage := _usage_of(target)):
            break
        window.after = usage
        if asked_at is None:
            too_large = file.size >= file.limit_bytes
            if too_large or capture.stop.is_set() or window.elapsed > duration + _POLL_SECONDS:
                asked_at = window.elapsed
                channel.hang_up()
        elif window.elapsed > asked_at + _STOP_SECONDS:
            break

    # Its last words may have come just before its death.
    last = last or await channel.next_message(_POLL_SECONDS)
    if last and last.event == "ended":
        window.finished = True
        window.after = _parse_usage(last.text) or window.after
        capture.profile.partial = window.elapsed < duration - _POLL_SECONDS and last.cause != "time"
        if last.cause == "exit":
            capture.warn(
                WarningCode.TARGET_EXITED, f"Pid {target.pid} exited after {window.elapsed:.1f} s of tracing."
            )
    else:
        window.finished = await _dies(target, _DYING_SECONDS if last else 0.0)
        capture.profile.partial = window.elapsed < duration
        _warn_of_no_ending(capture, window, hung_up=last is not None)
    if too_large:
        capture.warn(
            WarningCode.CAPTURE_TOO_LARGE,
            f"Tracing ended after {window.elapsed:.1f} s, when the capture file reached "
            f"{format_bytes(file.limit_bytes)} ({file.limited_by}).",
        )
    return window


async def _dies(target: Target, within_seconds: float) -> bool:
    deadline = time.monotonic() + within_seconds
    while _usage_of(target):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.01)
    return True


def _warn_of_no_ending(capture: Capture, window: Window, *, hung_up: bool) -> None:
    pid, when = capture.target.pid, f"after {window.elapsed:.1f} s"
    if window.finished:
        capture.warn(
            WarningCode.TARGET_EXITED,
            f"Pid {pid} died {when} of tracing, without running its exit handlers: it was killed, as by the "
            f"OOM killer, or it crashed or called os._exit. {_UNTIL_THEN}",
        )
    elif hung_up:
        capture.warn(
            WarningCode.TRACING_INTERRUPTED,
            f"Pid {pid} broke off {when}, as when a process runs another program. {_UNTIL_THEN}",
        )
    else:
        capture.warn(
            WarningCode.STILL_TRACING,
            f"Pid {pid} had not stopped tracing {when}, because it is stopped or a thread keeps the GIL. "
            f"It will when it runs Python code again. {_UNTIL_THEN}",
        )
