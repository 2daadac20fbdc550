"""Whether the agent is short of open files.

Without a free descriptor, /proc reads as if the target had exited, and a profiler as if it had crashed. So
the agent checks before a capture, and again after one that fails.
"""

import errno
import os
import resource

from fleetprof.common.errors import Problem
from fleetprof.model.codes import ErrorCode

# More than one capture opens at once, so a capture that ran out can't have freed this many by ending.
_NEEDED = 32


def shortage() -> Problem | None:
    opened: list[int] = []
    try:
        while len(opened) < _NEEDED:
            opened.append(os.open("/", os.O_PATH))
    except OSError as error:
        if error.errno == errno.ENFILE:
            return _problem(
                "its node is at `fs.file-max`", "Raise that, or find what holds them with `lsof`."
            )
        if error.errno == errno.EMFILE:
            return _problem(
                f"it may have only {resource.getrlimit(resource.RLIMIT_NOFILE)[0]:,}",
                "Raise its hard limit (`LimitNOFILE=`, `ulimits: nofile`), or capture less at once.",
            )
    finally:
        for fd in opened:
            os.close(fd)
    return None


def _problem(cause: str, remedy: str) -> Problem:
    detail = f"The agent is short of open files: {cause}."
    return Problem(code=ErrorCode.PROFILER_FAILED, detail=detail, remedy=remedy)
