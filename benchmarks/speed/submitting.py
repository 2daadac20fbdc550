"""How fast one API accepts requests. No worker runs, so that the API and Redis have the cores."""

import asyncio
import json
import statistics
import time
from collections.abc import Iterator

import uvloop
from benchmarks.speed.rig import Connection, Row, at_most, support

from fleetprof.common.open_files import raise_open_file_limit

SUBMIT = ("/api/v1/profiles", {"node_id": "sim-0", "pid": 1, "duration": 10})
_CONNECTIONS = 32
_ROUNDS = 5
_POLLS = 1000


async def rate(port: int, path: str, body: object = None, seconds: float = 2.0) -> float:
    connections = [await Connection.open(port) for _ in range(_CONNECTIONS)]
    began = time.perf_counter()

    async def keep_requesting(connection: Connection) -> int:
        count = 0
        while time.perf_counter() - began < seconds:
            await connection.request(path, body)
            count += 1
        connection.close()
        return count

    return sum(await asyncio.gather(*map(keep_requesting, connections))) / (time.perf_counter() - began)


def submits() -> Iterator[Row]:
    with support.Service() as service:
        service.start(worker=False, agent=False).start_simulated_agents(1)
        rounds = [
            (uvloop.run(rate(service.port, *SUBMIT)), uvloop.run(rate(service.port, "/healthz")))
            for _ in range(_ROUNDS)
        ]
    ours, empty = map(statistics.median, zip(*rounds, strict=True))
    yield Row(
        "Accepted submits",
        f"{ours:,.0f}/s",
        f"{empty:,.0f}/s, `/healthz`",
        f"{ours / empty:.0%}",
        "20% or more",
        ours >= 0.2 * empty,
    )


async def _latency(connection: Connection, seconds: float) -> float:
    times = []
    deadline = time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        await connection.request(*SUBMIT)
        times.append(time.perf_counter() - began)
        await asyncio.sleep(0.002)
    # The mean, because a median would hide a few long delays.
    return statistics.mean(times)


async def _with_and_without_polls(port: int) -> tuple[float, float]:
    connection = await Connection.open(port)
    ids = [json.loads(await connection.request(*SUBMIT))["profiling_id"] for _ in range(_POLLS)]
    alone = await _latency(connection, 6)
    polls = [await Connection.open(port) for _ in ids]
    for poll, id in zip(polls, ids, strict=True):
        poll.send(f"/api/v1/profiles/{id}?wait=300")
    await asyncio.sleep(2)
    # Long enough for every waiting poll to read its record again.
    beside = await _latency(connection, 12)
    for each in (connection, *polls):
        each.close()
    return beside, alone


def long_polls() -> Iterator[Row]:
    raise_open_file_limit()
    with support.Service() as service:
        service.start(worker=False, agent=False).start_simulated_agents(1)
        beside, alone = uvloop.run(_with_and_without_polls(service.port))
    yield at_most("A submit beside 1,000 waiting long polls", beside, alone, "none waiting", 2)
