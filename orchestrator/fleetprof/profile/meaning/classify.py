"""The one answer to whether a stack works, waits for work, or is blocked, and in which call."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from fleetprof.common.source_paths import is_application
from fleetprof.profile.frames.location import call_name, describe_frame
from fleetprof.profile.frames.native import ASLEEP, is_native_frame
from fleetprof.profile.meaning.application import is_in_request, is_in_top_function, is_wrapper, since_fork
from fleetprof.profile.meaning.known_frames import COMPILED_WAITS, WAITS, Wait, roles
from fleetprof.profile.model import Profile, TaskStack, Thread
from fleetprof.profile.samples import GARBAGE_COLLECTION, StackFrame

# A frame with one of these roles starts a new piece of work. Its callers don't say what that work waits for.
_BOUNDARIES = frozenset({"request", "handover", "starter", "worker", "callback"})
# Outside a request, these are how a program waits for work, or for its other threads.
_WAITS_FOR_WORK = ("item", "accept", "select", "join")
# A pool waits on one of these. In any other wait, it is opening a connection.
_INSIDE_POOLS = ("event", "item", "semaphore", "lock", "pool")
# The waits at which threads and tasks take turns.
CONTENDED = ("lock", "semaphore", "room", "pool", "import")
# The call of a place at which the collector runs.
IN_COLLECTION = "a garbage collection"


class Meaning(NamedTuple):
    status: Literal["working", "idle", "blocked"]
    wait: Wait | None = None
    # The depth of the frame that shows the wait.
    depth: int | None = None
    # False if it may only be waiting for work, in a way that the table doesn't know.
    is_surely_blocked: bool = False


WORKING = Meaning("working")


def classify(
    stack: Sequence[StackFrame], packages: tuple[str, ...] = (), *, suspended: bool = False
) -> Meaning:
    """From the frames alone. A `suspended` stack is a task's, which waits whatever its frames are."""
    if stack and stack[-1] == ASLEEP:
        return Meaning("idle", "work", len(stack) - 1)
    end = next((at for at in reversed(range(len(stack))) if not is_native_frame(stack[at])), None)
    if end is None or not (suspended or _wait_in(stack[end])):
        return WORKING
    wait, depth, is_own_call, is_direct = None, None, False, True
    for at in range(end, -1, -1):
        known, found = roles(stack[at]), _wait_in(stack[at])
        if is_own_call := not found and is_application(stack[at].file, packages):
            break
        if found == "pool" and wait not in _INSIDE_POOLS:
            # A task can wait for a plain future in a pool's method. A thread in that method is not waiting.
            found = "pool" if suspended and (at == end or stack[end].function == "Future.__await__") else None
        if "request" in known:
            # A server's frame is idle only if it has called a wait itself, and not a handler.
            found = found if is_direct and at < end else None
        elif at < end and not known.isdisjoint(_BOUNDARIES):
            found = None
        # One wait is often built on another, so the outermost counts.
        if found:
            wait, depth = found, at
        if not known.isdisjoint(_BOUNDARIES):
            break
        is_direct &= bool(found)
    if wait is None and not suspended:
        return WORKING
    in_request = is_in_request(stack)
    at_top = wait == "event" and (not is_own_call or is_in_top_function(stack, packages))
    awaits_work = (at_top or wait in _WAITS_FOR_WORK) and not in_request
    if wait == "work" or (awaits_work and collective_of(stack) is None):
        return Meaning("idle", wait, depth)
    return Meaning("blocked", wait, depth, in_request or wait not in (None, "event", "socket"))


def _wait_in(frame: StackFrame) -> Wait | None:
    known = roles(frame)
    return next((wait for wait in WAITS if wait in known), None) if known else None


def classify_thread(profile: Profile, thread: Thread, stack: Sequence[StackFrame]) -> Meaning:
    """Adds what the kernel showed. A wait in compiled code leaves no frame of its own."""
    meaning, dump = classify(stack, profile.packages), thread.dump
    if dump and dump.active and dump.activity != "gil":
        return meaning if profile.kind == "wall" or (thread.progress and thread.progress.polls) else WORKING
    if meaning.status == "idle" or meaning.wait not in (None, "lock"):
        return meaning
    if thread.lock_frame is not None and profile.frames[thread.lock_frame] in stack:
        return Meaning("blocked", "lock", meaning.depth, is_surely_blocked=True)
    is_asleep = not dump.active and dump.activity != "gil" if dump else not thread.readings.get("running")
    if is_asleep:
        return meaning._replace(status="blocked", is_surely_blocked=is_in_request(stack))
    return meaning


def classify_tasks(profile: Profile, tasks: TaskStack) -> Meaning:
    stack = profile.frames_of(tasks.stack)
    meaning = classify(stack, profile.packages, suspended=True)
    if meaning.wait or not (wait := COMPILED_WAITS.get(tasks.lock)):
        return meaning
    is_idle = wait == "item" and not is_in_request(stack)
    return Meaning("idle" if is_idle else "blocked", wait, None, wait == "semaphore" or is_in_request(stack))


def collective_of(stack: Sequence[StackFrame]) -> int | None:
    """The depth of the call in which a rank waits for the other ranks, if it is in one."""
    depths = [at for at, frame in enumerate(stack) if not roles(frame).isdisjoint(("collective", "backward"))]
    return min(depths, key=lambda at: is_application(stack[at].file), default=None)


class Place(NamedTuple):
    """The frame that its author can change, and the library call that it is in, if any."""

    frame: StackFrame
    call: str = ""

    def __str__(self) -> str:
        return (f"{self.call}, called from " if self.call else "") + describe_frame(self.frame)


def place_of(stack: Sequence[StackFrame], meaning: Meaning, packages: tuple[str, ...] = ()) -> Place:
    """The application's innermost frame or, if it has none, the innermost that is not the wait itself."""
    shown = since_fork(stack)
    inner = list(takewhile(lambda frame: "request" not in roles(frame), reversed(shown))) or [shown[-1]]
    wait = None if meaning.depth is None else stack[meaning.depth]
    own = [frame for frame in inner if is_application(frame.file, packages)]
    informative = [
        frame for frame in inner if frame.file and "plumbing" not in roles(frame) and frame != wait
    ]
    frame = next(iter(own or informative), inner[-1])
    library = inner[inner.index(wait) if wait in inner else 0 : inner.index(frame)][::-1]
    # The call that the application made says more than the event or the socket at its end.
    public = [each for each in library if _is_public(each)]
    call = wait if meaning.wait in CONTENDED and wait in library else next(iter(public or library[-1:]), None)
    if stack[-1] == GARBAGE_COLLECTION:
        return Place(frame, IN_COLLECTION)
    return Place(frame, call_name(call).partition(".<locals>")[0] if call and call.file else "")


def _is_public(frame: StackFrame) -> bool:
    name = frame.function.rpartition(".")[2]
    return not is_wrapper(frame) and (not name.startswith("_") or name in ("__aexit__", "__exit__"))


def up_to_queue(stack: Sequence[StackFrame]) -> Sequence[StackFrame]:
    """Makes a pool's idle workers look equal, though one reads the queue and the rest wait for its lock."""
    status, wait, depth, _ = classify(stack)
    return stack[: depth + 1] if (status, wait) == ("idle", "item") and depth is not None else stack
