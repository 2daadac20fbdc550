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
    """A command's first Python process waits here, so that its start is in the profile. The agent drops
    this frame from results by its name.
    """
    name = os.environ.pop("FLEETPROF_HOLD", "")
    if not name:
        return
    # Importing `socket` here would remove that import's time from the program's profile.
    import _socket

    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(_HOLD_SECONDS)
        connection.connect("\0" + name)
        connection.recv(1)
    except OSError:
        pass
    finally:
        connection.close()


def _run_shadowed_sitecustomize() -> None:
    """This file comes first on the path, so it hides any sitecustomize that the user has."""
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
_run_shadowed_sitecustomize()
