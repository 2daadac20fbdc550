"""Real asynchronous servers, running tests/targets/async_site.py or gevent_site.py."""

import http.client
import select
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import psutil

from support.processes import TARGETS

# The first two are uvicorn's loops.
SERVERS = ("asyncio", "uvloop", "aiohttp", "gevent")


class Site:
    def __init__(self, processes, server, python=sys.executable, **options):
        self._upstream = socket.create_server(("127.0.0.1", 0), backlog=1000)
        upstream = self._upstream.getsockname()[1]
        with socket.create_server(("127.0.0.1", 0), backlog=1000) as listener:
            self._port, fd = listener.getsockname()[1], listener.fileno()
            argv = [python, TARGETS / "async_site.py", server, fd, upstream]
            if server == "gevent":
                flags = ["-k", "gevent", "-b", f"fd://{fd}", "--keep-alive", 600, "--timeout", 600]
                argv = [python, "-m", "gunicorn", *flags, "--log-level", "error", "gevent_site:app"]
            env = {"UPSTREAM_PORT": upstream, "HOME": "/nonexistent", **options.pop("env", {})}
            process = processes.start(argv, pass_fds=[fd], cwd=TARGETS, env=env, **options)
        self._kept_alive = [self._send("healthy") for _ in range(3)]
        assert all(connection.getresponse().read() in (b"", b"null") for connection in self._kept_alive)
        self.pid = psutil.Process(process.pid).children()[0].pid if server == "gevent" else process.pid

    def _send(self, route):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        connection.request("GET", f"/{route}")
        return connection

    def leave_hanging(self, *routes):
        self._kept_alive += map(self._send, routes)

    @contextmanager
    def waiting_for_upstream(self, route, count=1):
        """The upstream server hangs up at the end, and the requests then finish."""
        connections = [self._send(route) for _ in range(count)]
        yield
        while connections:
            for ready in select.select([self._upstream, *(c.sock for c in connections)], [], [], 60)[0]:
                if ready is self._upstream:
                    self._upstream.accept()[0].close()
                else:
                    connections.pop([c.sock for c in connections].index(ready)).close()

    @contextmanager
    def load(self, route, clients=4):
        done = threading.Event()

        def send():
            connection = self._send(route)
            with suppress(OSError):
                while connection.getresponse().read() is not None and not done.is_set():
                    connection.request("GET", f"/{route}")
            connection.close()

        with ExitStack() as stack:
            for _ in range(clients):
                (thread := threading.Thread(target=send)).start()
                stack.callback(thread.join)
            stack.callback(done.set)
            yield

    def close(self):
        for each in (self._upstream, *self._kept_alive):
            each.close()
