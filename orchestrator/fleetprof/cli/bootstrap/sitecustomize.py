"""Runs at the start of each Python process under `fleetprof exec` or `fleetprof cpu -- COMMAND`.

That Python may be as old as 3.8 and need not have fleetprof, so this uses the standard library alone.
"""

import os
import sys

_PR_SET_PTRACER = 0x59616D61
_HOLD_SECONDS = 20


def _allow_profiling() -> None:
    """Under Yama a process must opt in to being attached to, and a fork doesn't inherit that."""
    try:
        import ctypes

        prctl = ctypes.CDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return

    def opt_in() -> None:
        prctl(_PR_SET_PTRACER, ctypes.c_long(-1), ctypes.c_long(0), ctypes.c_long(0), ctypes.c_long(0))

    opt_in()
    os.register_at_fork(after_in_child=opt_in)


def _wait_for_the_profiler() -> None:
    """The first Python process of a profiled command waits, so that its first moments are in the profile."""
    name = os.environ.pop("FLEETPROF_HOLD", "")
    if not name:
        return
    # Not `socket`, whose imports would then be missing from the program's own profile.
    import _socket

    line = _socket.socket(_socket.AF_UNIX)
    try:
        line.settimeout(_HOLD_SECONDS)
        line.connect("\0" + name)
        line.recv(1)
    except OSError:
        pass
    finally:
        line.close()


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_allow_profiling()
_wait_for_the_profiler()
_run_the_hidden_sitecustomize()
