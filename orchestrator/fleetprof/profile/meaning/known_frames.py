"""The one table of libraries' frames that have a meaning. The reader uses it, so it needs no package."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, get_args

from fleetprof.common.source_paths import library_module

# What a stack can wait for. An `item` is a queue's or a pipe's next one, and `room` is space in a queue.
Wait = Literal[
    "work", "item", "accept", "select", "join", "event", "semaphore", "lock", "room", "pool", "result",
    "child", "import", "loader", "reply", "socket",
]  # fmt: skip
Role = Wait | Literal[
    "request", "handover", "starter", "worker", "process_pool", "fork", "loop", "callback", "cancel",
    "collective", "backward", "wrapper", "plumbing",
]  # fmt: skip
WAITS: tuple[Wait, ...] = get_args(Wait)

# By role and module, the functions. Both may be patterns. A function without a class is of any class.
_TABLE: dict[Role, dict[str, str]] = {
    # Where a server, a worker or a supervisor waits for something to do.
    "work": {
        "aiohttp.web": "_run_app",
        "aiohttp.web_protocol": "start",
        "aiohttp.web_ws": "receive",
        "aiohttp.worker": "_run",
        "anyio._backends._asyncio": "WorkerThread.run",
        "asyncio.base_events": "serve_forever",
        "asyncio.runners": "run",
        "django.core.servers.basehttp": "handle_one_request",
        "gevent._threading": "acquire_with_timeout wait",
        "gevent.baseserver": "serve_forever",
        "gevent.hub": "run",
        "gevent.pywsgi": "read_requestline",
        "gevent.threadpool": "_begin run",
        "grpc._server": "_serve wait_for_termination",
        "gunicorn.arbiter": "sleep wait_for_signals",
        "gunicorn.http.parser": "__next__",
        "gunicorn.workers.ggevent": "run",
        "gunicorn.workers.sync": "wait",
        "http.server": "handle_one_request",
        "hypercorn.asyncio.run": "worker_serve",
        "ipykernel.*": "Heartbeat.run ParentPollerUnix.run _watch_pipe_fd",
        "kombu.*": "poll _poll drain_events",
        "multiprocessing.pool": "worker _handle_tasks",
        "multiprocessing.resource_tracker": "main",
        "pika.adapters.blocking_connection": "start_consuming",
        "pymongo.periodic_executor": "_run",
        "redis.*": "blpop brpop blmove brpoplpush bzpopmin xread xreadgroup listen get_message",
        "rq.worker*": "dequeue_job_and_maintain_ttl wait_for_horse",
        "sentry_sdk.monitor": "_thread",
        "starlette.responses": "listen_for_disconnect",
        "starlette.websockets": "receive",
        "torch.distributed.elastic.agent.server.api": "_invoke_run",
        "uvicorn.lifespan.on": "receive",
        "uvicorn.server": "main_loop",
        "uvloop": "run",
        "zmq.sugar*": "device poll",
    },
    "item": {
        "asyncio.queues": "Queue.get",
        "billiard.*": "Queue.get _SimpleQueue.get get_payload _recv _poll",
        "concurrent.futures.thread": "_worker",
        "multiprocessing.connection": "_recv",
        "multiprocessing.queues": "get",
        "queue": "get",
    },
    "accept": {"socket": "accept"},
    "select": {"selectors": "select"},
    "join": {
        "multiprocessing.popen_fork*": "wait poll",
        "threading": "join _wait_for_tstate_lock _shutdown",
    },
    "event": {"asyncio.locks": "wait", "multiprocessing.synchronize": "wait", "threading": "wait"},
    "semaphore": {
        "anyio._backends._asyncio": "Semaphore.acquire",
        "asyncio.locks": "Semaphore.acquire",
        "threading": "Semaphore.acquire",
    },
    "lock": {
        "anyio._backends._asyncio": "Lock.acquire",
        "asyncio.locks": "Lock.acquire",
        "billiard.synchronize": "__enter__",
        "gevent.lock": "RLock.acquire",
        "gevent.thread": "LockType.acquire",
        "multiprocessing.synchronize": "__enter__",
        "threading": "_RLock.acquire",
    },
    "room": {"asyncio.queues": "Queue.put", "queue": "put"},
    # Where a pool makes its caller wait for a free connection or worker.
    "pool": {
        "aiohttp.connector": "_wait_for_available_connection",
        "anyio._backends._asyncio": "CapacityLimiter.acquire",
        "asyncpg.pool": "_acquire_impl",
        "gevent.pool": "add wait_available",
        "httpcore.*.connection_pool": "wait_for_connection",
        "psycopg_pool.pool*": "WaitingClient.wait AsyncClient.wait",
        "redis*.connection": "get_connection",
        "sqlalchemy.pool.impl": "_do_get",
        "urllib3.connectionpool": "_get_conn",
    },
    "result": {
        "asyncio.tasks": "_wait_for_one",
        "concurrent.futures._base": "result exception wait as_completed",
        "multiprocessing.pool": "ApplyResult.wait IMapIterator.next",
    },
    "child": {"subprocess": "wait _wait _try_wait communicate _communicate"},
    "import": {"importlib._bootstrap": "_ModuleLock.acquire"},
    "loader": {"torch.utils.data.dataloader": "_get_data"},
    # A client has sent its request, and waits for the server.
    "reply": {
        "grpc._channel": "_blocking",
        "http.client": "_read_status",
        "httpcore.*": "_receive_response_headers",
        "psycopg.connection*": "wait",
        "psycopg.waiting": "wait*",
        "pymysql.connections": "_read_packet",
        "redis*.connection": "read_response",
    },
    "socket": {
        "httpcore._backends.sync": "read",
        "redis._parsers.*": "_read_from_socket read_from_socket",
        "socket": "readinto",
        "ssl": "read recv recv_into",
    },
    # Where a server calls the application for one request, or a task queue for one task.
    "request": {
        "aiohttp.web_protocol": "_handle_request",
        "anyio._backends._asyncio": "WorkerThread.run",
        "asgiref.sync": "thread_handler",
        "celery.app.trace": "trace_task fast_trace_task __protected_call__",
        "django.core.handlers.*": "_get_response _get_response_async",
        "dramatiq.worker": "process_message",
        "fastapi.routing": "run_endpoint_function",
        "flask.app": "wsgi_app",
        "gevent.pywsgi": "run_application",
        "grpc._server": "_call_behavior",
        "gunicorn.workers.*": "handle_request",
        "http.server": "handle_one_request",
        "rq.worker*": "perform_job",
        "starlette.routing": "handle",
        "tornado.web": "_execute",
        "uvicorn.protocols.http.*": "run_asgi",
        "waitress.task": "execute",
        "werkzeug.serving": "run_wsgi",
        "wsgiref.handlers": "run",
    },
    # Calls that give the thread to a server, an event loop or the next middleware.
    "handover": {
        "aiohttp.web": "run_app",
        "asyncio.base_events": "run_until_complete run_forever",
        "asyncio.runners": "run",
        "celery.app.base": "worker_main start",
        "click.core": "__call__ main",
        "django.core.handlers.exception": "inner",
        "django.core.handlers.wsgi": "__call__",
        "django.core.management": "execute_from_command_line",
        "fastapi.applications": "__call__",
        "flask.app": "run wsgi_app __call__",
        "gevent.hub": "run",
        "gunicorn.app.base": "run",
        "socketserver": "serve_forever",
        "starlette.middleware.base": "call_next",
        "starlette.middleware.exceptions": "__call__",
        "typer.main": "__call__",
        "uvicorn.main": "run",
        "uvicorn.server": "run serve",
        "uvloop": "run",
    },
    # They only start the own code of a program, a thread or a process.
    "starter": {
        "multiprocessing.forkserver": "*",
        "multiprocessing.popen_fork": "_launch",
        "multiprocessing.process": "_bootstrap run",
        "multiprocessing.spawn": "*",
        "runpy": "*",
        "threading": "_bootstrap _bootstrap_inner run",
    },
    # A pool's thread runs a job under these.
    "worker": {"concurrent.futures.thread": "_WorkItem.run", "multiprocessing.pool": "worker"},
    # The thread that collects the results of a pool's workers.
    "process_pool": {
        "concurrent.futures.process": "run",
        "joblib.externals.loky.process_executor": "run",
        "multiprocessing.pool": "_handle_results",
    },
    "fork": {"billiard.popen_fork": "_launch", "multiprocessing.popen_fork": "_launch"},
    # uvloop has no frames of its own, so its callers stand for it.
    "loop": {
        "aiohttp.web": "run_app",
        "asyncio.base_events": "_run_once run_forever",
        "asyncio.runners": "run",
        "uvloop": "run",
    },
    "callback": {"asyncio.events": "_run"},
    "cancel": {"anyio._backends._asyncio": "_deliver_cancellation"},
    # mpi4py and NCCL have no frames, so wrappers count too, but only by names that mean nothing else.
    "collective": {
        "*": "all_reduce* allreduce* all_gather* allgather* all_to_all* alltoall* reduce_scatter* .barrier",
        "accelerate.*": "broadcast* gather_object wait_for_everyone",
        "deepspeed.*": "barrier broadcast monitored_barrier new_group",
        "horovod.*": "barrier broadcast*",
        "lightning*.strategies.*": "barrier broadcast",
        "torch.distributed.distributed_c10d": "reduce gather* scatter* *barrier broadcast* *_group",
    },
    # DistributedDataParallel reduces the gradients during the backward pass.
    "backward": {"torch._tensor": "backward"},
    # They say less than the function that they call.
    "wrapper": {
        "*": "wrapper inner",
        "asyncio.tasks": "wait_for",
        "sqlalchemy.util.*": "greenlet_spawn await_*",
        "torch.nn.modules.module": "_wrapped_call_impl _call_impl",
    },
    # Too many different waits end here for it to name one.
    "plumbing": dict.fromkeys(
        ["anyio.*", "asyncio.*", "gevent.*", "gunicorn.http.*", "selectors", "socket", "ssl", "threading"],
        "*",
    ),
}
# gevent's compiled primitives have no frame, so these go by the name of their type.
COMPILED_WAITS: dict[str, Wait] = {
    **dict.fromkeys(["Semaphore", "BoundedSemaphore"], "semaphore"),
    **dict.fromkeys(["Queue", "SimpleQueue", "LifoQueue"], "item"),
    **dict.fromkeys(["Event", "AsyncResult"], "event"),
}


@lru_cache(maxsize=65536)
def _rows_of(file: str) -> list[tuple[Role, list[str]]]:
    """A package may be anywhere on the path. A module such as `queue` must be the standard library's."""
    module = library_module(file)
    parts = file.removesuffix(".py").split("/")
    names = [module] if module else [".".join(parts[-count:]) for count in range(2, 7)]
    return [
        (role, functions.split())
        for role, modules in _TABLE.items()
        for pattern, functions in modules.items()
        # A wide pattern would match the application's own folder `redis`.
        if any(fnmatchcase(name, pattern) if module else pattern in (name, "*") for name in names)
    ]


@lru_cache(maxsize=65536)
def _roles(function: str, file: str) -> frozenset[Role]:
    name = function.rpartition(".")[2]

    def matches(listed: str) -> bool:
        if "." not in listed:
            return fnmatchcase(name, listed)
        # Before Python 3.11, and in memory profiles, a frame has no class. `.name` is a plain function.
        return function in (listed, listed.rpartition(".")[2])

    return frozenset(role for role, functions in _rows_of(file) if any(map(matches, functions)))


def roles(frame: tuple[str, str, int]) -> frozenset[Role]:
    """`frame` is a function, its file and a line."""
    return _roles(frame[0], frame[1])
