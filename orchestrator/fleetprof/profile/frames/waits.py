"""What a stack is waiting for. All stacks here are outermost first."""

import re
from collections.abc import Sequence

from fleetprof.common.source_paths import is_application
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.model import Frame

_QUEUES = ("/multiprocessing/queues.py", "/billiard/queues.py")
# As PyTorch, Horovod and DeepSpeed name them, and so do most wrappers.
_COLLECTIVE = re.compile(
    r"(all_?(reduce|gather|to_?all)|reduce_?scatter)\w*|(monitored_)?barrier|broadcast(_object\w*|_parameters)?"
    r"|gather_object|scatter_object_list|init_process_group|new_group"
)


def _name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def awaits_work(stack: Sequence[Frame], packages: tuple[str, ...] = ()) -> bool:
    """The application's own waits in `threading` are excluded: they may be waits for a result, and hang."""
    if not is_idle_stack(stack):
        return False
    in_python = [frame for frame in stack if frame.file.endswith(".py")]
    in_threading = bool(in_python) and in_python[-1].file.endswith("/threading.py")
    return not (in_threading and any(is_application(frame.file, packages) for frame in stack))


def joins_threads(stack: Sequence[Frame]) -> bool:
    """Whether a thread only waits for other threads to end."""
    return any(f.file.endswith("/threading.py") and _name(f) in ("join", "_shutdown") for f in stack)


def is_queue_get(frame: Frame) -> bool:
    return frame.file.endswith(_QUEUES) and _name(frame) in ("get", "get_payload")


def up_to_queue(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Makes a pool's idle workers look equal, though one reads the queue and the rest wait for its lock."""
    depth = next((depth for depth, frame in enumerate(stack) if is_queue_get(frame)), None)
    return stack[: depth + 1] if depth is not None and is_idle_stack(stack) else stack


def waits_for_loader(stack: Sequence[Frame]) -> bool:
    return any(f.file.endswith("/torch/utils/data/dataloader.py") and _name(f) == "_get_data" for f in stack)


def polls_subprocess(stack: Sequence[Frame]) -> bool:
    """`Popen.wait` with a timeout sleeps in a loop, in place of waiting in the kernel."""
    return stack[-1].file.endswith("/subprocess.py") and _name(stack[-1]) == "_wait"


def wakes_by_itself(stack: Sequence[Frame], packages: tuple[str, ...] = ()) -> bool:
    """Whether the wait is known to have a timer, so that its waking shows no progress."""
    is_timed_idle = awaits_work(stack, packages) and _name(stack[-1]) not in ("_recv", "accept", "_worker")
    return is_timed_idle or waits_for_loader(stack) or polls_subprocess(stack)


def collective_of(stack: Sequence[Frame]) -> int | None:
    """The depth of the call in which a rank waits for the other ranks, if it is in one."""
    depths = [depth for depth, frame in enumerate(stack) if _is_collective(frame)]
    in_library = [depth for depth in depths if not is_application(stack[depth].file)]
    return next(iter(in_library or depths), None)


def _is_collective(frame: Frame) -> bool:
    name = _name(frame)
    # DistributedDataParallel reduces the gradients during the backward pass.
    if name in ("reduce", "gather", "scatter"):
        return frame.file.endswith("/distributed_c10d.py")
    return bool(_COLLECTIVE.fullmatch(name)) or (
        name == "backward" and frame.file.endswith("/torch/_tensor.py")
    )
