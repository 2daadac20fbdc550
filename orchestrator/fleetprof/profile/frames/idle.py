"""Frames in which a thread is known to wait for work. A thread that stays in them is "parked"."""

from collections.abc import Sequence

from fleetprof.profile.model import RARE_STACKS, Frame, Profile, Thread, add_up

_IDLE_FRAMES = {
    "threading.py": {"wait", "_wait_for_tstate_lock", "join", "_shutdown"},
    "selectors.py": {"select"},
    "socket.py": {"accept"},
    "concurrent/futures/thread.py": {"_worker"},
    "multiprocessing/connection.py": {"_recv"},
    "multiprocessing/queues.py": {"get"},
    "billiard/connection.py": {"_recv", "_poll"},
    "billiard/queues.py": {"get", "get_payload"},
    "multiprocessing/pool.py": {"worker", "_handle_tasks"},
    "multiprocessing/resource_tracker.py": {"main"},
    # uvloop's loop is native, so an idle one shows the frame that started it.
    "asyncio/runners.py": {"run"},
    "gunicorn/workers/sync.py": {"wait"},
    "gunicorn/arbiter.py": {"sleep", "wait_for_signals"},
    "gevent/hub.py": {"run"},
    "gevent/_threading.py": {"acquire_with_timeout", "wait"},
    "grpc/_server.py": {"_serve"},
    "ipykernel/heartbeat.py": {"run"},
    "ipykernel/iostream.py": {"_watch_pipe_fd"},
    "ipykernel/parentpoller.py": {"run"},
    "zmq/sugar/__init__.py": {"device"},
    "zmq/sugar/poll.py": {"poll"},
}
_LOCK_WRAPPERS = ("/multiprocessing/synchronize.py", "/billiard/synchronize.py")
_PARKED_SHARE = 0.98


def is_idle_frame(frame: Frame) -> bool:
    # py-spy qualifies names with their class from Python 3.11 on.
    name = frame.function.rpartition(".")[2]
    return any(name in names and frame.file.endswith("/" + file) for file, names in _IDLE_FRAMES.items())


def past_lock_wrappers(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Drops the innermost frames of multiprocessing's locks. Their caller shows what the wait is for."""
    while len(frames) > 1 and frames[-1].file.endswith(_LOCK_WRAPPERS):
        frames = frames[:-1]
    return frames


def is_idle_stack(frames: Sequence[Frame]) -> bool:
    """`frames` are outermost first. Native frames below the last Python frame are ignored."""
    innermost = None
    for frame in reversed(frames):
        if frame == RARE_STACKS:
            return False
        if frame.file.endswith((".py", ">")):
            innermost = frame
            if not frame.file.endswith(_LOCK_WRAPPERS):
                break
    return innermost is not None and is_idle_frame(innermost)


def is_parked(profile: Profile, thread: Thread) -> bool:
    """Whether a thread spent nearly all of its samples in idle frames."""
    total, working = sum(run.weight for run in thread.runs), 0.0
    for run in add_up(thread.runs):
        if not is_idle_stack(profile.frames_of(run.stack)):
            working += run.weight
            if total - working < _PARKED_SHARE * total:
                return False
    return total > 0
