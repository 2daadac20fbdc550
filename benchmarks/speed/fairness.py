"""What one user's small request takes beside another user's large ones."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.speed.rig import Row, support, timed

_GOAL_SECONDS = 0.5
_BATCH = 150
_STACKS = 36_000


def _row(figure: str, times: list[float], alone: list[float]) -> Row:
    slowest, median, baseline = max(times), statistics.median(times), statistics.median(alone)
    measured = f"slowest of {len(times)}: {slowest * 1000:,.0f} ms; median {median * 1000:,.0f} ms"
    result, goal = f"{median / baseline:.1f}x", f"under {_GOAL_SECONDS} s"
    return Row(figure, measured, f"{baseline * 1000:,.0f} ms, alone", result, goal, slowest < _GOAL_SECONDS)


def _times_while(is_busy: Callable[[], bool], request: Callable[[], object]) -> list[float]:
    times = [timed(request)]
    while is_busy():
        time.sleep(0.05)
        times.append(timed(request))
    return times


def beside_a_batch() -> Iterator[Row]:
    with support.Service() as service:
        service.start()
        pids = service.processes.target("planted", _BATCH).ready.split()
        pid = service.processes.target("sleeper").pid

        def dump() -> None:
            assert service.summary(service.capture(kind="stacks", pid=pid)["profiling_id"])["threads"]

        alone = [timed(dump) for _ in range(21)]
        batch = service.submit("batches", kind="cpu", duration=3, targets=[{"pid": int(p)} for p in pids])
        times = _times_while(lambda: not service.http.get(f"/batches/{batch}").json()["finished_at"], dump)
        assert service.final(batch, "batches")["counts"]["finished"] == _BATCH
    yield _row(f"A dump, from submit to summary, during a CPU batch of {_BATCH} real processes", times, alone)


def beside_renders() -> Iterator[Row]:
    with support.Service() as service, ThreadPoolExecutor(6) as pool:
        service.start(agent=False)
        service.start_simulated_agents(1)
        service.start_simulated_agents(1, "--prefix", "large", "--stacks", _STACKS)
        small, large = (
            service.capture(node_id=node_id, pid=1, duration=0.1)["profiling_id"]
            for node_id in ("sim-0", "large-0")
        )
        path = f"/profiles/{large}/result?format=html"

        def read() -> Any:
            return service.summary(small)

        alone = [timed(read) for _ in range(21)]
        began = time.perf_counter()
        renders = [pool.submit(lambda: service.http.get(path).raise_for_status()) for _ in range(6)]
        times = _times_while(lambda: not all(render.done() for render in renders), read)
        took = time.perf_counter() - began
        for render in renders:
            render.result()
        figure = f"A small result beside 6 html renders of {_STACKS:,} stacks, which take {took:.1f} s"
        yield _row(figure, times, alone)

        headers = f"Host: bench\r\nAuthorization: Bearer {support.ADMIN_TOKEN}\r\n"
        clients = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(10)]
        for client in clients:
            client.sendall(f"GET /api/v1{path} HTTP/1.1\r\n{headers}\r\n".encode())
        time.sleep(0.5)
        for client in clients:
            client.close()
        until = time.perf_counter() + 3
        times = _times_while(lambda: time.perf_counter() < until, read)
        yield _row("The same after 10 such requests have disconnected", times, alone)
