"""What a task's stack is waiting for, from the library frames at its end. Stacks are outermost first."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.model import Frame, Profile, TaskStack

# "item" is a wait for a queue's next item, and "queue" one for room in it.
Primitive = Literal["lock", "semaphore", "queue", "pool", "item", "event"]

# The tables are by the end of a file's path.
_PRIMITIVES: dict[str, dict[str, Primitive]] = {
    "/asyncio/locks.py": {
        "Lock.acquire": "lock",
        "Semaphore.acquire": "semaphore",
        "Event.wait": "event",
        "Condition.wait": "event",
    },
    "/asyncio/queues.py": {"Queue.put": "queue", "Queue.get": "item"},
    "/asyncio/futures.py": {},
    "/asyncio/tasks.py": {"wait_for": "event"},
    "/anyio/_backends/_asyncio.py": {
        "Lock.acquire": "lock",
        "Semaphore.acquire": "semaphore",
        "CapacityLimiter.acquire": "pool",
    },
    "/threading.py": {
        "_RLock.acquire": "lock",
        "Semaphore.acquire": "semaphore",
        "Event.wait": "event",
        "Condition.wait": "event",
    },
    "/queue.py": {"Queue.put": "queue", "Queue.get": "item"},
    "/gevent/thread.py": {"LockType.acquire": "lock"},
    "/gevent/lock.py": {"RLock.acquire": "lock"},
}
# gevent's compiled primitives have no frame, so these go by the name of their type.
_COMPILED: dict[str, Primitive] = {
    "Semaphore": "semaphore",
    "BoundedSemaphore": "semaphore",
    "Queue": "item",
    "SimpleQueue": "item",
    "LifoQueue": "item",
    "Event": "event",
    "AsyncResult": "event",
}
# Where a pool makes a caller wait for a free connection or worker.
_POOLS = {
    "/aiohttp/connector.py": {"_wait_for_available_connection"},
    "/asyncpg/pool.py": {"_acquire_impl"},
    "/gevent/pool.py": {"add", "wait_available"},
    "/httpcore/_async/connection_pool.py": {"wait_for_connection"},
    "/psycopg_pool/pool_async.py": {"wait"},
    "/redis/asyncio/connection.py": {"get_connection"},
    "/sqlalchemy/pool/impl.py": {"_do_get"},
    "/urllib3/connectionpool.py": {"_get_conn"},
}
# Where a server waits for connections, or a connection for its next request or message.
_WAITS_FOR_WORK = {
    "/aiohttp/web.py": {"_run_app"},
    "/aiohttp/web_protocol.py": {"start"},
    "/aiohttp/web_ws.py": {"receive"},
    "/aiohttp/worker.py": {"_run"},
    "/asyncio/base_events.py": {"serve_forever"},
    "/gevent/baseserver.py": {"serve_forever"},
    "/gevent/hub.py": {"run"},
    "/gevent/pywsgi.py": {"read_requestline"},
    "/gevent/threadpool.py": {"_begin", "run"},
    "/gunicorn/http/parser.py": {"__next__"},
    "/gunicorn/workers/ggevent.py": {"run"},
    "/hypercorn/asyncio/run.py": {"worker_serve"},
    "/starlette/responses.py": {"listen_for_disconnect"},
    "/starlette/websockets.py": {"receive"},
    "/uvicorn/lifespan/on.py": {"receive"},
    "/uvicorn/server.py": {"main_loop"},
}
# Where a server calls the application for a request.
_REQUESTS = {
    "/aiohttp/web_protocol.py": {"_handle_request"},
    "/gevent/pywsgi.py": {"run_application"},
    "/gunicorn/workers/ggevent.py": {"handle_request"},
    "/starlette/routing.py": {"handle"},
    "/tornado/web.py": {"_execute"},
    "/uvicorn/protocols/http/h11_impl.py": {"run_asgi"},
    "/uvicorn/protocols/http/httptools_impl.py": {"run_asgi"},
}
# A stack's end, below the frame that says what it is waiting for.
_PLUMBING = ("/asyncio/", "/gevent/", "/anyio/", "/gunicorn/http/", "/socket.py", "/ssl.py", "/threading.py")
_MAX_LIBRARY_DEPTH = 10
# A pool waits on a condition, itself or through a queue.
_POOL_DEPTH = 3


class Wait(NamedTuple):
    # The function that it waits in, and the application's frame that called that, if they differ.
    function: str
    frame: Frame
    caller: Frame | None
    primitive: Primitive | None
    in_request: bool

    @property
    def place(self) -> Frame:
        """The frame that its author can change."""
        return self.caller or self.frame

    @property
    def is_contended(self) -> bool:
        """Whether it waits for its turn. Outside a request, a wait for an item is a wait for work."""
        return self.primitive not in (None, "event") and (self.primitive != "item" or self.in_request)

    def __str__(self) -> str:
        if self.caller:
            return f"{self.function}, called from {describe_frame(self.caller)}"
        return describe_frame(self.frame)


def _is_in(table: Mapping[str, set[str]], frame: Frame) -> bool:
    name = frame.function.rpartition(".")[2]
    return any(name in names and frame.file.endswith(file) for file, names in table.items())


def waits_for_work(profile: Profile, frames: Sequence[Frame]) -> bool:
    for frame in reversed(frames[-_MAX_LIBRARY_DEPTH:]):
        if _is_in(_WAITS_FOR_WORK, frame):
            return True
        if profile.is_application(frame.file):
            break
    return False


def is_in_request(frames: Sequence[Frame]) -> bool:
    return any(_is_in(_REQUESTS, frame) for frame in frames)


def pool_waited_for(frames: Sequence[Frame]) -> Frame | None:
    """For a thread's stack. A pool that is opening a new connection is not waited for."""
    if not frames or frames[-1].function.rpartition(".")[2] != "wait":
        return None
    return next((frame for frame in frames[-_POOL_DEPTH:] if _is_in(_POOLS, frame)), None)


def _primitive_at_end(frames: Sequence[Frame]) -> tuple[Primitive | None, Frame]:
    """One primitive is often built on another, so the outermost one counts."""
    found: tuple[Primitive | None, Frame] = None, frames[-1]
    for frame in reversed(frames):
        functions = next((names for file, names in _PRIMITIVES.items() if frame.file.endswith(file)), None)
        if functions is None:
            break
        # A timeout around a primitive doesn't change what it is.
        if frame.function in functions and not (found[0] and frame.function == "wait_for"):
            found = functions[frame.function], frame
    return found


def wait_of(profile: Profile, tasks: TaskStack) -> Wait:
    frames = profile.frames_of(tasks.stack)
    depth = _caller_depth(profile, frames)
    caller, library = frames[depth], frames[depth + 1 :]
    primitive, frame = _primitive_at_end(frames)
    if primitive in (None, "event"):
        # The call that the application made says more than the event or the future at its end.
        frame = next(filter(_is_public, library), frame)
    function = frame.function
    if not primitive and (primitive := _COMPILED.get(tasks.lock)) and not library:
        function = f"{tasks.lock}.acquire" if primitive == "semaphore" else tasks.lock
    pool = next((each for each in frames[depth:][::-1] if _is_in(_POOLS, each)), None)
    if pool and (primitive or pool == frames[-1] or frames[-1].function == "Future.__await__"):
        primitive, frame, function = "pool", pool, pool.function
    return Wait(
        function=function,
        frame=frame,
        caller=None if function == caller.function else caller,
        primitive=primitive,
        in_request=is_in_request(frames),
    )


def _caller_depth(profile: Profile, frames: Sequence[Frame]) -> int:
    """The application's innermost frame or, if it has none, the innermost that isn't plumbing."""
    depths = range(len(frames))[::-1]
    own = (depth for depth in depths if profile.is_application(frames[depth].file))
    telling = (depth for depth in depths if not any(part in frames[depth].file for part in _PLUMBING))
    return next(chain(own, telling), 0)


def _is_public(frame: Frame) -> bool:
    name = frame.function.rpartition(".")[2]
    is_wrapper = name in ("wait_for", "greenlet_spawn") or "<locals>" in frame.function
    return not is_wrapper and (not name.startswith("_") or frame.function == "TaskGroup.__aexit__")
