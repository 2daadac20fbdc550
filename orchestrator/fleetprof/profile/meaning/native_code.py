"""What native frames mean: which are the system's, which are a pool's, and which only spin."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleetprof.common.source_paths import NO_FILE
from fleetprof.profile.frames.native import is_unnamed, native_call
from fleetprof.profile.samples import StackFrame

Frame = tuple[str, str, int]

_RUNTIME = re.compile(
    r"(?:^|/)(?:lib(?:c|m|pthread|dl|rt|stdc\+\+|c\+\+|gcc_s)|ld-(?:linux|musl)[^/]*|linux-vdso)[-.][^/]*$"
)
# The standard libraries of C++ and Rust are compiled into their users.
_STANDARD = re.compile(r"(?:std|core|alloc|__gnu_cxx)::")
_MPI_WAIT = re.compile(
    r"P?MPI_(All(?:reduce|gatherv?|toall[vw]?)|Barrier|Bcast|Reduce(?:_scatter\w*)?|Gatherv?|Scatterv?|Scan"
    r"|[SB]?[Ss]end(?:recv)?|M?[Rr]ecv|M?[Pp]robe|Wait(?:all|any|some)?|Finalize)(?:_c)?"
)
_DEVICE_WAIT = re.compile(r"(?:cuda|cu|hip)(?:(?:Stream|Device|Event|Ctx)Synchronize|Memcpy)\w*")
# Not a library's name, so the rules take such a frame for a Python one.
_MPI_FILE, _DEVICE_FILE = "<mpi>", "<device>"
_OPENMP = re.compile(r"/lib(?:g|i)?omp5?[-.][^/]*$")
_POOL_LIBRARY = re.compile(r"/lib[^/]*(?:openblas|mkl_|blis|tbb)[^/]*$")
_POOL_FUNCTION = re.compile(
    r"rayon_core::|pthreadpool|ThreadPool|TaskScheduler::|autograd::Engine::thread_main"
)
_POOL_NAME = re.compile(r"(?:polars|rayon|async-executor)-")
# A pool's thread in one of these looks for work, or waits for the others, without going to sleep.
_SPIN = re.compile(r"(?:__)?sched_yield$|blas_thread_server$|exec_blas_async_wait$|.*::wait_until_cold$")


@lru_cache(maxsize=4096)
def _is_runtime(file: str) -> bool:
    return bool(_RUNTIME.search(file))


def is_runtime(frame: Frame) -> bool:
    """The C and C++ libraries, which every other library calls."""
    return _is_runtime(frame[1])


def pool_library(frames: Sequence[Frame], thread_name: str) -> str | None:
    """For a thread without Python code: the library whose pool it belongs to, if it is a known pool's."""
    own = [frame for frame in frames if ".so" in frame[1] and not is_runtime(frame)]
    for function, file, _ in own:
        if _OPENMP.search(file) or _POOL_LIBRARY.search(file) or _POOL_FUNCTION.search(function):
            return file
    return own[0][1] if own and _POOL_NAME.match(thread_name) else None


def is_spinning(frames: Sequence[Frame]) -> bool:
    """For a pool's thread that is running. OpenMP's own code does nothing else that takes time."""
    own = next((frame for frame in reversed(frames) if not is_runtime(frame)), None)
    return own is not None and bool(
        _SPIN.match(frames[-1][0]) or _SPIN.match(own[0]) or _OPENMP.search(own[1])
    )


def telling_frame(call: Sequence[StackFrame]) -> StackFrame | None:
    """Of a call's native frames, the innermost that says what it does. `memcpy` or a nameless one doesn't."""
    known = [frame for frame in reversed(call) if frame.file != NO_FILE]
    own = [frame for frame in known if not (is_runtime(frame) or _STANDARD.match(frame.function))]
    # Code without names stands for its library, unless a function of that library has called it.
    named = (
        frame for frame in own or known if not is_unnamed(frame) and frame.file == (own or known)[0].file
    )
    return next(named, next(iter(own or known), None))


def job_call_in(frames: Sequence[Frame]) -> Frame | None:
    """For a stack that ends in a wait of MPI, or for a device: a frame that stands for that call."""
    for function, _, _ in native_call(list(map(StackFrame._make, frames))) if frames else ():
        if found := _MPI_WAIT.fullmatch(function):
            return f"MPI_{found[1]}", _MPI_FILE, 0
        if _DEVICE_WAIT.fullmatch(function):
            return function, _DEVICE_FILE, 0
    return None
