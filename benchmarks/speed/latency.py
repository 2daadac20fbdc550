"""One real capture from submit to result, beside bare py-spy, and what an idle agent costs."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import psutil
from benchmarks.speed.rig import Row, at_most, script, support, timed

_IDLE_SECONDS = 30


def _in_turns(kind: str, format: str, bare: list[str], turns: int) -> tuple[float, float]:
    """Medians of ours, through the Python client, and of py-spy's. Taking turns evens out the noise."""
    with support.Service() as service, service.start().client() as client:
        pid = service.processes.target("split").pid
        argv = [script("py-spy"), *bare, "--pid", str(pid)]
        ours, theirs = [], []
        for _ in range(turns):
            ours.append(
                timed(lambda: client.submit(kind, pid=pid, node_id="alpha", duration=1).result(format))
            )
            time.sleep(0.05)
            theirs.append(timed(lambda: subprocess.run(argv, check=True, capture_output=True)))
            time.sleep(0.05)
    return statistics.median(ours), statistics.median(theirs)


def dump() -> Iterator[Row]:
    yield at_most(
        "Stack dump, submit to result", *_in_turns("stacks", "text", ["dump"], 61), "`py-spy dump`", 2.5
    )


def profile() -> Iterator[Row]:
    bare = ["record", "--duration", "1", "--format", "speedscope", "--output", "/dev/null"]
    yield at_most(
        "1 s CPU profile, submit to result",
        *_in_turns("cpu", "speedscope", bare, 21),
        "`py-spy record`",
        1.15,
    )


def idle_agent() -> Iterator[Row]:
    with support.Service() as service:
        service.start()
        pid = service.processes.target("family", *["fork"] * 199).pid
        # An agent that has worked is larger than a fresh one.
        service.http.get("/processes").raise_for_status()
        service.capture(pid=pid, duration=0.5)
        agent = psutil.Process(service.agents["alpha"].pid)
        family: list[Any] = [agent, *agent.children(recursive=True)]
        before = sum(sum(process.cpu_times()[:2]) for process in family)
        time.sleep(_IDLE_SECONDS)
        share = (sum(sum(process.cpu_times()[:2]) for process in family) - before) / _IDLE_SECONDS
        # Pages that its helpers share with it are counted once.
        mebibytes = (agent.memory_info().rss + sum(p.memory_full_info().uss for p in family[1:])) / 2**20
    yield Row(
        "Idle agent among 200 processes: memory",
        f"{mebibytes:.0f} MiB",
        "",
        "",
        "under 80 MiB",
        mebibytes < 80,
    )
    yield Row("The same: CPU", f"{share:.2%} of a core", "", "", "under 1%", share < 0.01)
