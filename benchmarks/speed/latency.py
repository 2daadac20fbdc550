"""Real captures from submit to result, beside bare py-spy, and what an idle agent costs."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import psutil
from benchmarks.speed.rig import Row, at_most, script, support, timed

_IDLE_SECONDS = 30


def _alternating(ways: list[Callable[[], object]], bare: list[str], pid: int, rounds: int) -> list[float]:
    """The median time of each way, then that of bare py-spy. They alternate, to even out the noise."""
    argv = [script("py-spy"), *bare, "--pid", str(pid)]
    ways = [*ways, lambda: subprocess.run(argv, check=True, capture_output=True)]
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(rounds):
        for way, taken in zip(ways, times, strict=True):
            taken.append(timed(way))
            time.sleep(0.05)
    return list(map(statistics.median, times))


def dump() -> Iterator[Row]:
    with support.Service() as service, service.start().client() as client:
        pid = service.processes.target("split").pid
        url = f"{service.url}/worker/traceback?node_id=alpha&pid={pid}"
        ways = [
            lambda: client.submit("stacks", pid=pid, node_id="alpha").result("text"),
            lambda: service.http.get(url).raise_for_status(),
        ]
        by_client, by_route, bare = _alternating(ways, ["dump"], pid, 101)
    yield at_most("Stack dump with the client: submit, wait, read", by_client, bare, "`py-spy dump`", 1.5)
    yield at_most("The same in one request, `/worker/traceback`", by_route, bare, "`py-spy dump`", 1.5)


def profile() -> Iterator[Row]:
    with support.Service() as service, service.start().client() as client:
        pid = service.processes.target("split").pid
        ours, bare = _alternating(
            [lambda: client.submit("cpu", pid=pid, node_id="alpha", duration=1).result("speedscope")],
            ["record", "--duration", "1", "--format", "speedscope", "--output", "/dev/null"],
            pid,
            21,
        )
    yield at_most("1 s CPU profile, submit to result", ours, bare, "`py-spy record`", 1.15)


def stuck_rank() -> Iterator[Row]:
    """Times the whole command, including its start-up. It needs root, for a PID namespace on each node."""
    with support.Service() as service:
        service.start(agent=False)
        for node in range(3):
            agent = service.start_agent(f"node-{node}", prefix=support.OWN_PID_NAMESPACE)
            inside = ["nsenter", "--target", psutil.Process(agent.pid).children()[0].pid, "--pid", "--mount"]
            for rank in range(node, 16, 3):
                state = "stuck" if rank == 7 else "waits"
                service.processes.target("replica", state, prefix=inside, env={"RANK": rank})

        def run() -> None:
            answer = service.cli("stacks", "--match", "replica.py").stdout
            if "rank 7 on node-1 is in load_batch" not in answer:
                raise RuntimeError("the stuck rank was not named")

        seconds = statistics.median(timed(run) for _ in range(5))
    figure = "`fleetprof stacks --match` names the stuck one of 16, on 3 nodes"
    yield Row(figure, f"{seconds:.2f} s", "", "", "under 3 s", seconds < 3)


def overlap() -> Iterator[Row]:
    """Five agents and 50 profilers share this machine's cores, which limits how soon the last starts."""
    with support.Service() as service:
        service.start(agent=False)
        for node in range(5):
            service.start_agent(f"node-{node}")
        pids = service.processes.target("planted", 50).ready.split()

        def spread() -> float:
            ids = [
                service.submit(kind="wall", node_id=f"node-{number % 5}", pid=int(pid), duration=3)
                for number, pid in enumerate(pids)
            ]
            starts = [datetime.fromisoformat(service.final(id)["started_at"]) for id in ids]
            if [service.summary(id)["top"][0]["function"] for id in ids] != [
                f"planted_{n}" for n in range(50)
            ]:
                raise RuntimeError("a result doesn't name its own function")
            return (max(starts) - min(starts)).total_seconds()

        seconds = statistics.median(spread() for _ in range(3))
    figure = "50 real captures of 3 s on 5 agents: first start to last"
    yield Row(figure, f"{seconds:.2f} s", "", "", "under 1 s", seconds < 1)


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
