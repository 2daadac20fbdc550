"""Classifies a line of the target's source code. Only the yes or no leaves the node, never the text."""

import os
import re
import stat
import threading
from contextlib import suppress
from itertools import islice

from fleetprof.profile.frames.idle import is_idle_frame
from fleetprof.profile.model import Frame
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.process.target import Target

_TAKES_A_LOCK = re.compile(rb"^\s*with\s|acquire\w*\(|__enter__\(")
_ONLY_SLEEPS = re.compile(rb"\s*(?:_?time\.)?sleep\([^;]*\)\s*(?:#.*)?\s*")
_MAX_SOURCE_BYTES = 4 * 2**20
# The source may be on the same hung mount that blocks the target, so it is read in a thread with a timeout.
# A stuck thread keeps its semaphore slot, which limits how many can pile up.
_READ_SECONDS = 1.0
_readers = threading.Semaphore(8)


def takes_a_lock(target: Target, frame: Frame) -> bool:
    """Whether the line acquires a lock. An idle wait, as on a queue, doesn't count."""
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
    # The target chose this path. O_PATH lets us reject a device or a pipe without really opening it.
    handle = os.open(f"/proc/{procfs.live_thread(target.pid)}/{base}/{frame.file}", os.O_PATH)
    try:
        found = os.fstat(handle)
        target_may_read = target.uid in (0, found.st_uid) or found.st_mode & stat.S_IROTH
        if not (stat.S_ISREG(found.st_mode) and 0 < found.st_size <= _MAX_SOURCE_BYTES and target_may_read):
            return b""
        with open(f"/proc/self/fd/{handle}", "rb") as source:
            return next(islice(source, frame.line - 1, None), b"")[:1000]
    finally:
        os.close(handle)
