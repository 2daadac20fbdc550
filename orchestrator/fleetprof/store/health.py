"""The vitals of every part, and the size of the queue and the store."""

import hashlib
import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import redis

from fleetprof.model.health import AgentVitals, Vitals
from fleetprof.model.nodes import SILENT_AFTER_SECONDS
from fleetprof.store import scripts
from fleetprof.store.connection import Database
from fleetprof.store.records import SLICE
from fleetprof.store.stored_record import to_time

# How often an API or a worker reports.
REPORT_SECONDS = 2.0
_FORGET_AFTER_SECONDS = 600


@dataclass
class Reported:
    type: str
    id: str
    packed: bytes
    seen_at: datetime
    silent_seconds: float

    @property
    def online(self) -> bool:
        return self.silent_seconds < SILENT_AFTER_SECONDS

    @cached_property
    def vitals(self) -> Vitals:
        try:
            return Vitals.model_validate_json(zlib.decompress(self.packed))
        except (ValueError, zlib.error):
            # A newer version's. That the part is alive is known all the same.
            return Vitals()


class Sizes(NamedTuple):
    singles: int
    batch_members: int
    in_flight: int
    profiles: int
    result_bytes: int
    oldest_wait: float


class RedisMemory(NamedTuple):
    used_bytes: int | None = None
    max_bytes: int | None = None
    policy: str = ""


def _pack(vitals: Vitals) -> bytes:
    # They all go to Redis's append-only file.
    return zlib.compress(vitals.model_dump_json(exclude_defaults=True).encode(), 1)


class HealthStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def report_api(self, id: str, vitals: Vitals) -> None:
        await self._database.run(
            "report_part", _pack(vitals), name=f"api:{id}", forget_after=_FORGET_AFTER_SECONDS
        )

    async def withdraw_api(self, id: str) -> None:
        await self._database.run("withdraw_part", name=f"api:{id}")

    async def report_agent(self, node_id: str, report: AgentVitals) -> int | None:
        """How many agents have been heard lately. None if this one is not the node's."""
        agents: int | None = await self._database.run(
            "report_agent",
            _pack(report.vitals),
            node_id=node_id,
            proof=hashlib.sha256(f"{report.secret} {report.instance}".encode()).hexdigest(),
            forget_after=_FORGET_AFTER_SECONDS,
        )
        return agents

    async def apis_and_workers(self) -> list[Reported]:
        return await self._read(None)

    async def agents(self, node_ids: list[str]) -> dict[str, Reported]:
        names = [f"agent:{node_id}" for node_id in node_ids]
        return {
            reported.id: reported
            for start in range(0, len(names), SLICE)
            for reported in await self._read(names[start : start + SLICE])
        }

    async def sizes(self) -> Sizes:
        sizes = Sizes(*await self._database.run("measure_store"))
        return sizes._replace(oldest_wait=sizes.oldest_wait / 1e6)

    async def memory(self) -> RedisMemory:
        try:
            info = await self._database.command("INFO", "memory")
        except redis.ResponseError:
            # Some hosted services and access lists refuse INFO.
            return RedisMemory()
        return RedisMemory(
            info.get("used_memory"), info.get("maxmemory") or None, info.get("maxmemory_policy", "")
        )

    async def _read(self, names: list[str] | None) -> list[Reported]:
        found = []
        for name, packed, seen, age in await self._database.run("read_vitals", names=names):
            type, _, id = name.decode().partition(":")
            found.append(Reported(type, id, packed, to_time(seen), age / 1e6))
        return found


class WorkerReports:
    """A worker's side."""

    def __init__(self, connection: redis.Redis, worker: str) -> None:
        self._script, self._name = connection.register_script(scripts.SOURCE), f"worker:{worker}"

    def report(self, vitals: Vitals) -> None:
        self._run("report_part", _pack(vitals), forget_after=_FORGET_AFTER_SECONDS)

    def withdraw(self) -> None:
        self._run("withdraw_part")

    def _run(self, operation: str, *blobs: bytes, **request: Any) -> None:
        with scripts.translated_errors():
            self._script(args=scripts.arguments(operation, {"name": self._name, **request}, *blobs))
