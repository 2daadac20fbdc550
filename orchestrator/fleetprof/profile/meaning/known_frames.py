"""What the frames of known libraries mean. The reader imports it, so it uses only the standard library."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, get_args

from fleetprof.common.source_paths import library_module

# What a stack can wait for. A frame that matches several has the first.
#   work: a server's, worker's or supervisor's next job    item: the next from a queue or a pipe
#   room: space in a queue    pool: a free connection or worker    reply: a server's, to a request
Wait = Literal[
    "work", "item", "accept", "select", "join", "event", "semaphore", "lock", "room", "pool", "result",
    "child", "import", "loader", "reply", "socket",
]  # fmt: skip
# What else a frame can do.
#   request: calls the application for one request    job: the same for a task queue, so it may take long
#   stream: the same for a client's stream, which may take long too
#   starter: only starts a thread's own code
#   handover: gives the thread to a server, a loop or the next middleware    worker: runs a pool's job
#   process_pool: collects a pool's results    loop: runs an event loop, or stands for uvloop's
#   cancel: retries a cancellation    backward: may reduce gradients    wrapper: says less than its callee
#   device: waits for a GPU    data, forward, optimizer, checkpoint: are phases of a training step
#   scheduler: is the event loop's own work, even when a task's step calls it
Role = Wait | Literal[
    "request", "job", "stream", "handover", "starter", "worker", "process_pool", "fork", "loop", "callback",
    "cancel", "collective", "backward", "timer", "wrapper", "plumbing", "scheduler", "device", "data",
    "forward", "optimizer", "checkpoint",
]  # fmt: skip
WAITS: tuple[Wait, ...] = get_args(Wait)

# By module and role, the functions. Both may be patterns. A function without a class is of any class.
_TABLE: dict[str, dict[Role, str]] = {
    # Wrappers of mpi4py and NCCL count too, but only by names that mean nothing else.
    "*": {
        "collective": "all_reduce* allreduce* all_gather* allgather* all_to_all* reduce_scatter* .barrier",
        "wrapper": "wrapper inner",
    },
    # The reader makes these frames from the native stack.
    "<mpi>": {"collective": "*"},
    "<device>": {"device": "*"},
    "accelerate.*": {"collective": "broadcast* gather_object wait_for_everyone", "checkpoint": "save_state"},
    "aiohttp.connector": {"pool": "_wait_for_available_connection"},
    "aiohttp.web": {"handover": "run_app", "loop": "run_app"},
    "aiohttp.web*": {"work": "_run_app RequestHandler.start receive", "request": "_handle_request"},
    "aiohttp.worker": {"work": "_run"},
    "anyio._backends._asyncio": {
        "work": "WorkerThread.run",
        "semaphore": "Semaphore.acquire",
        "lock": "Lock.acquire",
        "pool": "CapacityLimiter.acquire",
        "request": "WorkerThread.run",
        "cancel": "_deliver_cancellation",
    },
    "asgiref.sync": {"request": "thread_handler"},
    "asyncio.base_events": {
        "work": "serve_forever",
        "handover": "run_until_complete run_forever",
        "loop": "_run_once run_forever",
        "scheduler": "*",
    },
    "asyncio.events": {"callback": "_run"},
    "asyncio.locks": {"event": "wait", "semaphore": "Semaphore.acquire", "lock": "Lock.acquire"},
    "asyncio.queues": {"item": "Queue.get", "room": "Queue.put"},
    "asyncio.runners": {"work": "run", "handover": "run", "loop": "run"},
    "asyncio.tasks": {"timer": "sleep", "result": "_wait_for_one", "wrapper": "wait_for"},
    "asyncpg.pool": {"pool": "_acquire_impl"},
    "billiard.*": {"item": "Queue.get _SimpleQueue.get get_payload _recv _poll", "fork": "_launch"},
    "billiard.pool": {"work": "Supervisor.body TimeoutHandler.body"},
    "billiard.synchronize": {"lock": "__enter__"},
    "celery.app.base": {"handover": "worker_main start"},
    "celery.app.trace": {"job": "trace_task fast_trace_task __protected_call__"},
    "celery.utils.timer2": {"work": "run"},
    "click.core": {"handover": "__call__ main"},
    "concurrent.futures._base": {"result": "result exception wait as_completed"},
    "concurrent.futures.process": {"process_pool": "run"},
    "concurrent.futures.thread": {"item": "_worker", "worker": "_WorkItem.run"},
    "deepspeed.*": {"collective": "barrier broadcast monitored_barrier new_group"},
    "django.core.handlers.*": {
        "request": "_get_response _get_response_async",
        "handover": "inner WSGIHandler.__call__",
    },
    "django.core.management": {"handover": "execute_from_command_line"},
    "django.core.servers.basehttp": {"work": "handle_one_request"},
    "django.db.backends.utils": {"reply": "_execute"},
    "dramatiq.worker": {"job": "process_message"},
    "fastapi.applications": {"handover": "__call__"},
    "fastapi.routing": {"request": "run_endpoint_function"},
    "flask.app": {"request": "wsgi_app", "handover": "run wsgi_app __call__"},
    "gevent._threading": {"work": "acquire_with_timeout wait"},
    "gevent.baseserver": {"work": "serve_forever"},
    "gevent.hub": {"work": "run", "handover": "run"},
    "gevent.lock": {"lock": "RLock.acquire"},
    "gevent.pool": {"pool": "add wait_available"},
    "gevent.pywsgi": {"work": "read_requestline", "request": "run_application"},
    "gevent.thread": {"lock": "LockType.acquire"},
    "gevent.threadpool": {"work": "_begin run"},
    "grpc._channel": {"reply": "_blocking"},
    "grpc._server": {
        "work": "_serve wait_for_termination",
        "request": "_call_behavior",
        "stream": "_take_response_from_response_iterator",
    },
    "gunicorn.app.base": {"handover": "run"},
    "gunicorn.arbiter": {"work": "sleep wait_for_signals"},
    "gunicorn.http.parser": {"work": "__next__"},
    "gunicorn.workers.*": {"request": "handle_request"},
    "gunicorn.workers.ggevent": {"work": "run"},
    "gunicorn.workers.sync": {"work": "wait"},
    "horovod.*": {"collective": "barrier broadcast*"},
    "http.client": {"reply": "_read_status"},
    "http.server": {"work": "handle_one_request", "request": "handle_one_request"},
    "httpcore.*": {"reply": "_receive_response_headers"},
    "httpcore.*.connection_pool": {"pool": "wait_for_connection"},
    "httpcore._backends.sync": {"socket": "read"},
    "hypercorn.asyncio.run": {"work": "worker_serve"},
    "importlib._bootstrap": {"import": "_ModuleLock.acquire"},
    "ipykernel.*": {"work": "Heartbeat.run ParentPollerUnix.run _watch_pipe_fd"},
    "joblib.externals.loky.process_executor": {"process_pool": "run"},
    "joblib.parallel": {"result": "_retrieve retrieve"},
    "kafka.consumer.group": {"item": "poll"},
    "kombu.*": {"item": "poll _poll drain_events"},
    "lightning*.strategies.*": {"collective": "barrier broadcast"},
    "*lightning*.trainer.trainer": {"checkpoint": "save_checkpoint"},
    "multiprocessing.connection": {"item": "_recv"},
    "multiprocessing.forkserver": {"starter": "*"},
    "multiprocessing.pool": {
        "work": "worker _handle_tasks",
        "result": "ApplyResult.wait IMapIterator.next",
        "worker": "worker",
        "process_pool": "_handle_results",
    },
    "multiprocessing.popen_fork*": {"join": "wait poll", "starter": "_launch", "fork": "_launch"},
    "multiprocessing.process": {"starter": "_bootstrap run"},
    "multiprocessing.queues": {"item": "get"},
    "*.resource_tracker": {"work": "main"},
    "multiprocessing.spawn": {"starter": "*"},
    "multiprocessing.synchronize": {"event": "wait", "lock": "__enter__"},
    "pika.adapters.blocking_connection": {"item": "start_consuming"},
    "psycopg.*": {"item": "notifies", "reply": "wait wait_*"},
    "psycopg_pool.pool*": {"pool": "WaitingClient.wait AsyncClient.wait"},
    "pymongo.periodic_executor": {"work": "_run"},
    "pymysql.connections": {"reply": "_read_packet"},
    "queue": {"item": "get", "room": "put"},
    "redis*.connection": {"pool": "get_connection", "reply": "read_response"},
    "redis.*": {"item": "blpop brpop blmove brpoplpush bzpopmin xread xreadgroup listen get_message"},
    "redis._parsers.*": {"socket": "_read_from_socket read_from_socket"},
    "rq.scheduler": {"work": "work"},
    "rq.worker*": {"work": "dequeue_job_and_maintain_ttl wait_for_horse", "job": "perform_job"},
    "runpy": {"starter": "*"},
    "safetensors.torch": {"checkpoint": "save_file"},
    "selectors": {"select": "select"},
    "sentry_sdk.monitor": {"work": "_thread"},
    "socket": {"accept": "accept", "socket": "readinto"},
    "socketserver": {"handover": "serve_forever"},
    "sqlalchemy.engine.default": {"reply": "do_execute*"},
    "sqlalchemy.pool.impl": {"pool": "_do_get"},
    "sqlalchemy.util.*": {"wrapper": "greenlet_spawn await_*"},
    "ssl": {"socket": "read recv recv_into"},
    "starlette.middleware.base": {"handover": "call_next"},
    "starlette.middleware.exceptions": {"handover": "__call__"},
    "starlette.responses": {"work": "listen_for_disconnect"},
    "starlette.routing": {"request": "Route.handle"},
    "starlette.websockets": {"work": "receive"},
    "subprocess": {"child": "wait _wait _try_wait communicate _communicate"},
    "threading": {
        "join": "join _wait_for_tstate_lock _shutdown",
        "event": "wait",
        "semaphore": "Semaphore.acquire",
        "lock": "_RLock.acquire",
        "starter": "_bootstrap _bootstrap_inner run",
    },
    "torch._tensor": {"backward": "backward"},
    "torch.autograd": {"backward": "backward"},
    "torch.amp.grad_scaler": {"optimizer": "step unscale_ update"},
    "torch.cuda*": {"device": "synchronize"},
    "torch.distributed.checkpoint.*": {"checkpoint": "save async_save get_*state_dict"},
    "torch.distributed.pipelining.schedules": {"collective": "_wait_batch_p2p"},
    "torch.distributed.distributed_c10d": {
        "collective": "reduce gather* scatter* *barrier broadcast* *_group send* recv*"
    },
    "torch.distributed.elastic.agent.server.api": {"work": "_invoke_run"},
    "torch.nn.modules.module": {"wrapper": "_wrapped_call_impl _call_impl", "forward": "_call_impl"},
    "torch.nn.utils.clip_grad": {"optimizer": "clip_grad_*"},
    "torch.optim.*": {"optimizer": "step wrapper zero_grad"},
    "torch.serialization": {"checkpoint": "save"},
    "torch.utils.data.dataloader": {"loader": "_get_data", "data": "__next__ __iter__"},
    "transformers.trainer": {"checkpoint": "_save_checkpoint save_model", "data": "get_batch_samples"},
    "tornado.web": {"request": "_execute"},
    "typer.main": {"handover": "__call__"},
    "urllib3.connectionpool": {"pool": "_get_conn"},
    "uvicorn.lifespan.on": {"work": "receive"},
    "uvicorn.main": {"handover": "run"},
    "uvicorn.protocols.http.*": {"request": "run_asgi"},
    "uvicorn.server": {"work": "main_loop", "handover": "run serve"},
    "uvloop": {"work": "run", "handover": "run", "loop": "run"},
    "waitress.task": {"request": "execute"},
    "websockets.*": {"work": "recv serve_forever wait_closed keepalive"},
    "werkzeug.serving": {"request": "run_wsgi"},
    "wsgiref.handlers": {"request": "run"},
    "zmq.sugar*": {"item": "device poll"},
}
# Many different waits end in these modules, so their frames don't say what is waited for.
_PLUMBING = ("anyio.*", "asyncio.*", "gevent.*", "gunicorn.http.*", "selectors", "socket", "ssl", "threading")
# gevent's compiled primitives have no frame, so these go by the name of their type.
COMPILED_WAITS: dict[str, Wait] = {
    **dict.fromkeys(["Semaphore", "BoundedSemaphore"], "semaphore"),
    **dict.fromkeys(["Queue", "SimpleQueue", "LifoQueue"], "item"),
    **dict.fromkeys(["Event", "AsyncResult"], "event"),
}


@lru_cache(maxsize=65536)
def _rows_of(file: str) -> list[tuple[Role, str]]:
    """A package may be anywhere on the path. A module such as `queue` must be the standard library's."""
    module = library_module(file)
    parts = file.removesuffix(".py").split("/")
    suffixes = [".".join(parts[-count:]) for count in range(2, 7)]

    def matches(pattern: str) -> bool:
        # A wide pattern would match the application's own folder `redis`.
        return fnmatchcase(module, pattern) if module else pattern in ("*", *suffixes)

    rows = [row for pattern, each in _TABLE.items() if matches(pattern) for row in each.items()]
    return [*rows, ("plumbing", "*")] if any(map(matches, _PLUMBING)) else rows


@lru_cache(maxsize=65536)
def _roles(function: str, file: str) -> frozenset[Role]:
    name = function.rpartition(".")[2]

    def matches(listed: str) -> bool:
        if "." not in listed:
            return fnmatchcase(name, listed)
        # Before Python 3.11, and in memory profiles, a frame has no class. `.name` is a plain function.
        return function in (listed, listed.rpartition(".")[2])

    found = frozenset(role for role, functions in _rows_of(file) if any(map(matches, functions.split())))
    return found | {"request"} if "job" in found or "stream" in found else found


def roles(frame: tuple[str, str, int]) -> frozenset[Role]:
    """`frame` is a function, its file and a line."""
    return _roles(frame[0], frame[1])
