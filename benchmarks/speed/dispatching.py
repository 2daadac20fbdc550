"""One worker against simulated agents, which share the two cores with it."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed.rig import Row, simulated_targets, support, wait_for
from rq import Queue

_STOCK_JOBS = 200
_OUR_JOBS = 5000
# RQ's default worker forks for each job. The job's module is loaded first, so no fork imports gRPC.
_STOCK_WORKER = """
import sys, redis, rq, benchmarks.speed.stock_job
rq.Worker(["stock"], connection=redis.Redis.from_url(sys.argv[1])).work(burst=True, logging_level="ERROR")
"""


def _start_times(file: Path, count: int) -> list[float]:
    """When the agents began each capture, once there are `count`. It empties the file."""
    while not file.exists() or file.read_bytes().count(b"\n") < count:
        time.sleep(0.25)
    lines = file.read_text().splitlines()
    file.write_text("")
    return sorted(json.loads(line)["at"] for line in lines)


def _with_agents(service: Any, nodes: int, *, worker: bool) -> Path:
    starts: Path = service.folder / "starts"
    service.start(worker=worker, agent=False).start_simulated_agents(nodes, "--starts-file", starts)
    return starts


def dispatches() -> Iterator[Row]:
    """From the first call's arrival until the last result is stored, with the shortest captures."""
    with support.Service() as service:
        starts = _with_agents(service, 10, worker=False)
        node = json.loads(service.redis.hget("fleetprof:node:sim-0", "registration"))
        queue = Queue("stock", connection=service.redis)
        for _ in range(_STOCK_JOBS):
            queue.enqueue(
                "benchmarks.speed.stock_job.capture", node["port"], node["secret"], node["instance"]
            )
        service.spawn(
            "stock", [sys.executable, "-c", _STOCK_WORKER, service.redis_url], cwd=Path(__file__).parents[2]
        ).wait()
        if queue.finished_job_registry.count != _STOCK_JOBS:
            raise RuntimeError(service.log("stock"))
        times = _start_times(starts, _STOCK_JOBS)
        stock = (_STOCK_JOBS - 1) / (times[-1] - times[0])

        id = service.submit("batches", duration=0.1, targets=simulated_targets(_OUR_JOBS, 10))
        wait_for(lambda: service.http.get(f"/batches/{id}").json()["total"] == _OUR_JOBS, "the members")
        service.start_worker()
        if not service.final(id, "batches")["complete"]:
            raise RuntimeError(service.log("worker")[-2000:])
        ours = _OUR_JOBS / (time.time() - _start_times(starts, _OUR_JOBS)[0])
    yield Row(
        "Dispatches, one worker",
        f"{ours:,.0f}/s",
        f"{stock:,.0f}/s, stock RQ worker",
        f"{ours / stock:.0f}x",
        "40x or more",
        ours >= 40 * stock,
    )


def fan_out() -> Iterator[Row]:
    with support.Service() as service:
        starts = _with_agents(service, 100, worker=True)
        # The worker is up, but has a channel to just one of the agents.
        service.capture(duration=0.1, node_id="sim-0", pid=1)
        _start_times(starts, 1)
        began = time.time()
        service.submit("batches", duration=10, selector={"nodes": ["sim-*"]})
        seconds = _start_times(starts, 1000)[-1] - began
    yield Row(
        "1,000 captures over 100 agents, all started", f"{seconds:.2f} s", "", "", "within 2 s", seconds <= 2
    )


def in_flight() -> Iterator[Row]:
    with support.Service() as service:
        starts = _with_agents(service, 100, worker=True)
        id = service.submit("batches", duration=15, targets=simulated_targets(5000, 100))
        times = _start_times(starts, 5000)
        if times[-1] - times[0] > 15 or not service.final(id, "batches")["complete"]:
            raise RuntimeError("the captures were not all in flight at once, or some failed")
        status = Path(f"/proc/{service.worker.pid}/status").read_text()
        megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    yield Row(
        "5,000 captures in flight in one worker: peak memory",
        f"{megabytes:.0f} MB",
        "",
        "",
        "under 300 MB",
        megabytes < 300,
    )
