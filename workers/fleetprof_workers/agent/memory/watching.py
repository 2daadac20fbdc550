"""Watching a target while it is traced, until tracing is over."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from fleetprof.text import format_bytes
from fleetprof_workers.agent import procfs
from fleetprof_workers.agent.capture import Capture
from fleetprof_workers.agent.memory.capture_file import CaptureFile
from fleetprof_workers.agent.memory.channel import Channel

_POLL_SECONDS = 0.05
# How long the target gets to stop tracing, for which it needs the GIL.
_STOP_SECONDS = 5.0
# From hanging up without a word until the process is seen to be dead.
_DYING_SECONDS = 1.0


class Resident(NamedTuple):
    total_bytes: int
    # Without mapped files, among them the capture file.
    anonymous_bytes: int


@dataclass
class Window:
    began_at: float
    before: Resident | None
    after: Resident | None
    elapsed: float = 0.0
    # Whether the target is known to have stopped writing the capture file.
    finished: bool = False
    # How many more small objects Python holds than before.
    new_objects: int = 0


def _resident(pid: int) -> Resident | None:
    """None once the process has let go of its memory."""
    pages = [int(field) for field in procfs.read_text(f"/proc/{pid}/statm").split()]
    if len(pages) < 3 or not pages[1]:
        return None
    return Resident(pages[1] * procfs.PAGE_BYTES, (pages[1] - pages[2]) * procfs.PAGE_BYTES)


async def watch(capture: Capture, channel: Channel, file: CaptureFile) -> Window:
    target, duration = capture.target, capture.options.duration
    first = _resident(target.pid)
    window = Window(time.monotonic(), first, first)
    capture.began_at(window.began_at)
    asked_at: float | None = None
    too_large = False
    while True:
        message = await channel.next_message(_POLL_SECONDS)
        window.elapsed = time.monotonic() - window.began_at
        if message or not target.is_alive():
            break
        window.after = _resident(target.pid) or window.after
        if asked_at is None:
            too_large = file.size >= file.limit_bytes
            if too_large or capture.stop.is_set() or window.elapsed > duration + _POLL_SECONDS:
                asked_at = window.elapsed
                channel.hang_up()
        elif window.elapsed > asked_at + _STOP_SECONDS:
            break

    # Its last words may have come just before its death.
    message = message or await channel.next_message(_POLL_SECONDS)
    ended = message is not None and message.event == "ended"
    if message and not ended:
        deadline = time.monotonic() + _DYING_SECONDS
        while target.is_alive() and _resident(target.pid) and time.monotonic() < deadline:
            await channel.next_message(0.01)
    dead = not (target.is_alive() and _resident(target.pid))
    window.finished = ended or dead
    capture.profile.partial = window.elapsed < duration - 2 * _POLL_SECONDS or not ended
    if message and ended and message.text.isdecimal():
        window.new_objects = int(message.text)
    when = f"after {window.elapsed:.1f} s"
    if message and ended and message.cause == "exit":
        capture.warn("target_exited", f"Pid {target.pid} exited {when} of tracing.")
    elif ended:
        window.after = _resident(target.pid) or window.after
    elif dead:
        capture.warn(
            "target_exited",
            f"Pid {target.pid} died {when} of tracing, without running its exit handlers: it was killed, as "
            "by the OOM killer, or it crashed or called os._exit. This is what was recorded until then.",
        )
    elif message:
        capture.warn(
            "tracing_interrupted",
            f"Pid {target.pid} broke off {when}, as when a process runs another program or closes all its "
            "files. This is what was recorded until then.",
        )
    else:
        capture.warn(
            "still_tracing",
            f"Pid {target.pid} had not stopped tracing {when}, because it is stopped or a thread keeps the "
            "GIL. It will when it runs Python code again. This is what was recorded until now.",
        )
    if too_large:
        capture.warn(
            "capture_too_large",
            f"Tracing ended {when}, when the capture file reached {format_bytes(file.limit_bytes)} "
            f"({file.limited_by}).",
        )
    return window
