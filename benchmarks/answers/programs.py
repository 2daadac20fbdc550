"""Starts a case's program under its framework, and gives it work."""

import itertools
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from benchmarks.speed.rig import support, wait_for
from platformdirs import user_cache_path

DEFAULT_VENV = user_cache_path("fleetprof") / "answers-venv"
_RANKS = 4
_REQUEST_SECONDS = 0.25
_CLIENTS = 2
_UPSTREAM_SECONDS = 0.2
_START_SECONDS = 120


class RunFailed(Exception):
    """A program or a command failed, so there is no answer to judge."""


def install(venv: Path) -> None:
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    requirements = Path(__file__).with_name("requirements.txt")
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--requirement", requirements], check=True)


class Program:
    def __init__(
        self, name: str, healthy: bool, installed: bool, venv: Path, folder: Path, cleanup: ExitStack
    ) -> None:
        self.name, self.healthy, self.bin = name, healthy, venv / "bin"
        self.folder, self.cleanup = folder, cleanup
        self.run_id = uuid.uuid4().hex
        label = f"run={self.run_id}"
        root = folder / ("lib/site-packages" if installed else "src")
        shutil.copytree(Path(__file__).with_name("shop"), root / "shop")
        self._processes = cleanup.enter_context(support.Processes())
        self._log = cleanup.enter_context((folder / "log").open("ab"))
        self.is_broken = False
        # The flags that choose its processes.
        self.targets: tuple[object, ...] = ("--label", label)
        self._env = {
            "PYTHONPATH": root,
            "PLANTED": name,
            "HEALTHY": "1" * healthy,
            "FOLDER": folder,
            "FLEETPROF_LABELS": label,
        }

    def start(self, *argv: object, **env: object) -> Any:
        return self._processes.start(
            argv, env={**self._env, **env}, cwd=self.folder, stdout=self._log, stderr=subprocess.STDOUT
        )

    def wait_until(self, condition: Callable[[], object]) -> None:
        def is_met() -> object:
            self.check()
            return condition()

        try:
            wait_for(is_met, self.name, _START_SECONDS)
        except AssertionError as error:
            raise RunFailed(f"{error}\n{(self.folder / 'log').read_text()[-3000:]}") from None

    def check(self) -> None:
        """A twin that only fails would raise no fault, and so would count as clean."""
        log = (self.folder / "log").read_text(errors="replace")
        if self.is_broken or "Traceback" in log:
            raise RunFailed(f"The program of {self.name} failed:\n{log[-3000:]}")

    def wait_for_files(self, *names: object) -> None:
        self.wait_until(lambda: all((self.folder / f"ready-{name}").exists() for name in names))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _upstream() -> Iterator[str]:
    """A server that answers after a delay. A path such as /0.01 sets the delay, in seconds."""
    closed = threading.Event()

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            closed.wait(float(urlsplit(self.path).path[1:] or _UPSTREAM_SECONDS))
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with Server(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        closed.set()
        server.shutdown()


def _wait_for_site(program: Program, port: int) -> str:
    url = f"http://127.0.0.1:{port}"

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False, verify=False).status_code == 404
        return False

    program.wait_until(answers)
    return url


def send_requests(
    program: Program, url: str, clients: int = _CLIENTS, every_seconds: float = _REQUEST_SECONDS
) -> list[float]:
    """At a steady rate, whether or not the site is healthy. The list fills with each request's seconds."""
    numbers, stop = itertools.count(), threading.Event()
    latencies: list[float] = []

    def send() -> None:
        options: dict[str, Any] = {"trust_env": False, "verify": False, "follow_redirects": True}
        with httpx.Client(base_url=url, timeout=2, headers={"Connection": "close"}, **options) as client:
            due = time.monotonic()
            while not stop.wait(max(due - time.monotonic(), 0)):
                due += every_seconds
                began = time.monotonic()
                with suppress(httpx.TransportError):
                    reply = client.get(f"/{program.name}", params={"n": next(numbers)})
                    program.is_broken |= not reply.is_success
                latencies.append(time.monotonic() - began)

    program.cleanup.callback(stop.set)
    for _ in range(clients):
        threading.Thread(target=send, daemon=True).start()
    return latencies


def _start_site(program: Program, port: int, *argv: object) -> str:
    upstream = program.cleanup.enter_context(_upstream())
    program.start(*argv, UPSTREAM=upstream, no_proxy="*", HOME=program.folder)
    return _wait_for_site(program, port)


def start_gunicorn(program: Program, app: str, *flags: object) -> str:
    """Returns the site's URL."""
    port = _free_port()
    return _start_site(program, port, program.bin / "gunicorn", *flags, "--bind", f"127.0.0.1:{port}", app)


def start_uvicorn(program: Program, app: str, workers: int) -> str:
    """Returns the site's URL."""
    port = _free_port()
    flags = "--workers", workers, "--port", port, "--no-access-log"
    url = _start_site(program, port, program.bin / "uvicorn", app, *flags)
    program.wait_until(lambda: (program.folder / "log").read_text().count("startup complete") == workers)
    return url


def _django(program: Program) -> None:
    send_requests(program, start_gunicorn(program, "shop.django_site", "--preload", "--threads", 4))


def _fastapi(program: Program) -> None:
    send_requests(program, start_uvicorn(program, "shop.fastapi_site:app", workers=2))


def _flask(program: Program) -> None:
    send_requests(program, start_gunicorn(program, "shop.held_out.flask_site:app", "--threads", 6))


def _gevent(program: Program) -> None:
    url = start_gunicorn(program, "shop.held_out.gevent_site:app", "--worker-class", "gevent")
    send_requests(program, url)


def _aiohttp(program: Program) -> None:
    port = _free_port()
    url = _start_site(program, port, program.bin / "python", "-m", "shop.held_out.aiohttp_site", port)
    send_requests(program, url)


def _celery(program: Program) -> None:
    port = _free_port()
    redis = shutil.which("redis-server") or "valkey-server"
    program.start(redis, "--port", port, "--bind", "127.0.0.1", "--save", "")
    broker = f"redis://127.0.0.1:{port}"
    flags = "--concurrency", 2, "--without-mingle", "--without-gossip"
    program.start(
        program.bin / "celery", "-A", "shop.celery_jobs", "worker", *flags, BROKER=broker, C_FORCE_ROOT=1
    )
    program.start(program.bin / "python", "-m", "shop.celery_jobs", BROKER=broker, FLEETPROF_LABELS="")
    program.wait_for_files("task")


def _job(module: str, program: Program) -> None:
    job = program.start(program.bin / "python", "-m", f"shop.{module}")
    program.targets = "--pid", job.pid
    program.wait_for_files("main")


def _ddp(program: Program) -> None:
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": _free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = list(range(_RANKS))
    if program.name == "rank_never_started":
        # As on several nodes, of which one has failed.
        ranks = [rank for rank in ranks if program.healthy or rank != 2]
        for rank in ranks:
            program.start(program.bin / "python", "-m", "shop.ddp_job", RANK=rank, WORLD_SIZE=_RANKS, **env)
    else:
        flags = "--nproc-per-node", _RANKS, "--master-addr", "127.0.0.1", "--master-port", env["MASTER_PORT"]
        program.start(program.bin / "torchrun", *flags, "-m", "shop.ddp_job", **env)
    program.wait_for_files(*ranks)


STARTERS: dict[str, Callable[[Program], None]] = {
    "django": _django,
    "fastapi": _fastapi,
    "celery": _celery,
    "pandas": partial(_job, "pandas_jobs"),
    "sqlalchemy": partial(_job, "sqlalchemy_jobs"),
    "ddp": _ddp,
    "flask": _flask,
    "gevent": _gevent,
    "aiohttp": _aiohttp,
    "stdlib": partial(_job, "held_out.jobs"),
}
