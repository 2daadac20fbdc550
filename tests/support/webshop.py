"""tests/targets/webshop.py on real servers."""

import socket
import threading
from contextlib import contextmanager, suppress

import httpx

from support.processes import TARGETS, script
from support.waiting import wait_for


@contextmanager
def loaded_gunicorn(processes, workers, *flags, prefix=()):
    """Starts gunicorn and keeps its workers busy. Yields their pids, as seen in their own PID namespace."""
    pids, done = set(), threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        gunicorn = [script("gunicorn"), "--chdir", TARGETS, "-w", workers, "-b", f"fd://{listener.fileno()}"]
        argv = [
            *prefix,
            script("fleetprof"),
            "exec",
            "--",
            *gunicorn,
            "--log-level",
            "error",
            *flags,
            "webshop:wsgi",
        ]
        server = processes.start(argv, pass_fds=[listener.fileno()])

    def send():
        with httpx.Client(trust_env=False, verify=False, timeout=60) as http, suppress(httpx.TransportError):
            while not done.is_set():
                pids.add(int(http.get(url).text))

    threads = [threading.Thread(target=send) for _ in range(workers + 1)]
    for thread in threads:
        thread.start()
    try:
        wait_for(lambda: len(pids) == workers, "every gunicorn worker to serve", 60)
        yield sorted(pids)
    finally:
        done.set()
        processes.end(server)
        for thread in threads:
            thread.join()
