"""Real servers and job workers that run tests/targets/routed.py, and their own timings."""

import http.client
import itertools
import random
import socket
import sys
import sysconfig
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import psutil

from support.processes import TARGETS, favour

SECRET = "planted_value"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
_GUNICORN = "-m gunicorn -b fd://{fd} --log-level error --timeout 600"
_UVICORN = "-m uvicorn --fd {fd} --log-level error --factory"
SERVERS = {
    "sync-django": f"{_GUNICORN} routed:django()",
    "sync-rest": f"{_GUNICORN} routed:rest_framework()",
    "gthread-flask": f"{_GUNICORN} -k gthread --threads 3 routed:flask()",
    "gevent-flask": f"{_GUNICORN} -k gevent routed:flask()",
    "gthread-plain": f"{_GUNICORN} -k gthread --threads 3 routed:plain",
    "uvicorn-fastapi": f"{_UVICORN} routed:fastapi",
    "uvicorn-starlette": f"{_UVICORN} routed:starlette",
    "uvicorn-mounts": f"{_UVICORN} routed:mounts",
    "uvicorn-django": f"{_UVICORN} routed:django_asgi",
    "aiohttp": "routed.py aiohttp {fd}",
}
QUEUES = ("celery", "rq", "dramatiq")


class Routed:
    def __init__(self, processes, name, folder, redis_url="", python=sys.executable):
        self._times, self._open = folder / f"{name}.times", []
        self._times.touch()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port, fd = listener.getsockname()[1], listener.fileno()
            flags = SERVERS[name].format(fd=fd).split() if name in SERVERS else ["routed.py", name, redis_url]
            env = {"ROUTE_TIMES": self._times, "HOME": "/nonexistent", "C_FORCE_ROOT": "1"}
            # These frameworks are pure Python, so our copies run on every version.
            env |= {"PYTHONPATH": sysconfig.get_path("purelib")} if python != sys.executable else {}
            process = processes.start([python, *flags], pass_fds=[fd], cwd=TARGETS, env=env)
        if name in SERVERS:
            assert self.send("/ping").getresponse().status == 200
        while not self._times.stat().st_size:
            assert process.poll() is None
            time.sleep(0.05)
        self.pid = psutil.Process(process.pid).children()[0].pid if "gunicorn" in flags else process.pid
        favour(self.pid)

    def send(self, path):
        self._open.append(connection := http.client.HTTPConnection("127.0.0.1", self._port, timeout=60))
        headers = {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01", "Authorization": f"Bearer {SECRET}"}
        connection.request("GET", f"{path}?token={SECRET}", headers=headers)
        return connection

    @contextmanager
    def load(self, clients=3, paths=(f"/orders/{SECRET}", f"/users/{SECRET}", "/ping")):
        done = threading.Event()

        def send(paths):
            for path in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(paths)):
                with suppress(OSError):
                    (connection := self.send(path)).getresponse().read()
                    connection.close()

        with ExitStack() as stack:
            for seed in range(clients):
                order = random.Random(seed).sample(paths, len(paths))
                (thread := threading.Thread(target=send, args=[order])).start()
                stack.callback(thread.join)
            stack.callback(done.set)
            yield

    def own_shares(self, since):
        """Each route's share of the time in requests, by the application's clock."""
        seconds = Counter()
        for route, began, ended in map(str.split, self._times.read_text().splitlines()):
            seconds[route] += max(float(ended) - max(float(began), since), 0)
        return {route: each / seconds.total() for route, each in seconds.items()}

    def close(self):
        for connection in self._open:
            connection.close()


def route_of(name):
    return next((route for route in ("orders", "users", "ping") if route in name), name)


def attribution(profile):
    """How many samples in a route's own functions have the `right` request, a `wrong` one or `none`."""
    counts = Counter()
    for run in profile.totals():
        functions = [
            frame.function for frame in profile.frames_of(run.stack) if frame.file.endswith("routed.py")
        ]
        for function in [each for each in functions if each.endswith(("_work", "_child"))][:1]:
            request = profile.labels_of(run.stack).request
            is_right = route_of(request) == route_of(function)
            counts["right" if is_right else "wrong" if request else "none"] += run.samples
    return counts
