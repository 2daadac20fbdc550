"""The few Linux calls that Python doesn't wrap."""

import ctypes
import gc
import os

# The name of the agent's reader processes in `ps` and `top`. While one samples, its target's pid follows.
READER_NAME = "fp-read-"
FLIGHT_READER_NAME = f"{READER_NAME}flight"
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_PTRACER = 0x59616D61
_PR_SET_PTRACER_ANY = -1

libc = ctypes.CDLL(None, use_errno=True)
# Looked up now: between fork and exec, the dynamic loader's lock may be held by a thread that is gone.
_prctl = libc.prctl
_prctl.argtypes = [ctypes.c_int, ctypes.c_long, ctypes.c_long, ctypes.c_long, ctypes.c_long]


def die_with(parent_pid: int, signal_number: int) -> None:
    """Called in a new child, to get a signal when the parent dies or its spawning thread ends."""
    _prctl(_PR_SET_PDEATHSIG, signal_number, 0, 0, 0)
    if os.getppid() != parent_pid:
        os._exit(1)


def allow_profiling() -> None:
    """Under Yama, lets this user's other processes attach. The permission survives exec but not fork."""
    _prctl(_PR_SET_PTRACER, _PR_SET_PTRACER_ANY, 0, 0, 0)


def set_process_name(name: str) -> None:
    text = ctypes.create_string_buffer(name.encode())
    _prctl(_PR_SET_NAME, ctypes.addressof(text), 0, 0, 0)


def release_free_memory() -> None:
    """Python keeps freed objects for reuse until a full collection, and glibc's malloc until it is asked."""
    gc.collect()
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
