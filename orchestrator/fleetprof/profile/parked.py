"""Threads that wait for work in frames known to be idle."""

from fleetprof.profile.model import Frame, Profile, Thread

_IDLE_FRAMES = {
    "threading.py": {"wait", "_wait_for_tstate_lock", "join", "_shutdown"},
    "selectors.py": {"select"},
    "socket.py": {"accept"},
    "concurrent/futures/thread.py": {"_worker"},
    "multiprocessing/pool.py": {"worker", "_handle_tasks"},
    "multiprocessing/resource_tracker.py": {"main"},
    # uvloop's loop is native, so an idle one shows the frame that started it.
    "asyncio/runners.py": {"run"},
    "gunicorn/workers/sync.py": {"wait"},
    "gunicorn/arbiter.py": {"sleep", "wait_for_signals"},
    "gevent/hub.py": {"run"},
    "grpc/_server.py": {"_serve"},
}
_PARKED_SHARE = 0.98


def is_idle_frame(frame: Frame) -> bool:
    # py-spy qualifies names with their class from Python 3.11 on.
    name = frame.function.rpartition(".")[2]
    return any(name in names and frame.file.endswith("/" + file) for file, names in _IDLE_FRAMES.items())


def is_parked(profile: Profile, thread: Thread) -> bool:
    """True of a thread that spent nearly all of its samples in idle frames."""
    total = sum(run.weight for run in thread.runs)
    idle = sum(
        run.weight for run in thread.runs if is_idle_frame(profile.frames[profile.stacks[run.stack][-1]])
    )
    return total > 0 and idle >= _PARKED_SHARE * total
