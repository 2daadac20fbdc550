"""What a line of the target's source does. Only a yes or no leaves the node."""

import os
import re
import stat
import threading
from contextlib import suppress
from itertools import islice

from fleetprof.profile.frames.idle import is_idle_frame
from fleetprof.profile.model import Frame
from fleetprof_workers.agent.process.target import Target

_TAKES_A_LOCK = re.compile(rb"^\s*with\s|acquire\w*\(|__enter__\(")
_ONLY_SLEEPS = re.compile(rb"\s*(?:_?time\.)?sleep\([^;]*\)\s*(?:#.*)?\s*")
_MAX_SOURCE_BYTES = 4 * 2**20
# The source may be on the very mount that the target hangs on. A reader that is stuck there keeps its place.
_READ_SECONDS = 1.0
_readers = threading.Semaphore(8)


def takes_a_lock(target: Target, frame: Frame) -> bool:
    """As opposed to waiting on a queue."""
    return not is_idle_frame(frame) and bool(_TAKES_A_LOCK.search(_line(target, frame)))


def only_sleeps(target: Target, frame: Frame) -> bool:
    return bool(_ONLY_SLEEPS.fullmatch(_line(target, frame)))


def _line(target: Target, frame: Frame) -> bytes:
    if not frame.file.endswith(".py") or frame.line < 1 or not _readers.acquire(timeout=0.05):
        return b""
    lines = [b""]

    def read() -> None:
        try:
            with suppress(OSError, ValueError):
                lines.append(_read_line(target, frame))
        finally:
            _readers.release()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_READ_SECONDS)
    return lines[-1]


def _read_line(target: Target, frame: Frame) -> bytes:
    base = "root" if frame.file.startswith("/") else "cwd"
    # The target chose this path. O_PATH opens nothing, so a device or a pipe is refused untouched.
    handle = os.open(f"/proc/{target.pid}/{base}/{frame.file}", os.O_PATH)
    try:
        found = os.fstat(handle)
        theirs_to_read = found.st_uid == target.uid or found.st_mode & stat.S_IROTH or target.uid == 0
        if not (stat.S_ISREG(found.st_mode) and 0 < found.st_size <= _MAX_SOURCE_BYTES and theirs_to_read):
            return b""
        with open(f"/proc/self/fd/{handle}", "rb") as source:
            return next(islice(source, frame.line - 1, None), b"")[:1000]
    finally:
        os.close(handle)
