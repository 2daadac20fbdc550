"""The vitals of every part, and the size of the queue and the store."""

import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, cast

import redis

from fleetprof.common.errors import FleetprofError
from fleetprof.model.health import AgentVitals, Vitals
from fleetprof.model.nodes import SILENT_AFTER_SECONDS
from fleetprof.store.connection import Repository
from fleetprof.store.nodes import agent_proof
from fleetprof.store.records import SLICE
from fleetprof.store.stored_record import to_time

# How often an API or a worker reports.
REPORT_SECONDS = 2.0


@dataclass
class PartReport:
    type: str
    id: str
    packed: bytes
    seen_at: datetime
    silent_seconds: float
    stopped_by: str = ""

    @property
    def status(self) -> str:
        if self.stopped_by:
            return "stopped"
        return "online" if self.silent_seconds < SILENT_AFTER_SECONDS else "silent"

    @cached_property
    def vitals(self) -> Vitals:
        return Vitals.model_validate_json(zlib.decompress(self.packed))


class Sizes(NamedTuple):
    singles: int
    batch_members: int
    in_flight: int
    profiles: int
    result_bytes: int
    oldest_wait: float


class RedisInfo(NamedTuple):
    used_bytes: int | None = None
    max_bytes: int | None = None
    policy: str = ""
    # The last rewrite of the append-only file, or the last snapshot, failed.
    save_failed: bool = False


def pack_vitals(vitals: Vitals) -> bytes:
    # Compressed, because every report is also written to Redis's append-only file.
    return zlib.compress(vitals.model_dump_json(exclude_defaults=True).encode(), 1)


class HealthStore(Repository):
    async def report_api(self, id: str, vitals: Vitals) -> None:
        await self._database.run("report_part", pack_vitals(vitals), name=f"api:{id}")

    async def withdraw_api(self, id: str) -> None:
        await self._database.run("withdraw_part", name=f"api:{id}")

    async def report_agent(self, node_id: str, report: AgentVitals) -> int | None:
        """Returns how many agents sent a recent heartbeat, or None if this agent is not the node's."""
        proof = agent_proof(report.secret, report.instance)
        agents = await self._database.run(
            "report_agent", pack_vitals(report.vitals), node_id=node_id, proof=proof
        )
        return cast(int | None, agents)

    async def apis_and_workers(self) -> list[PartReport]:
        return await self._read(None)

    async def agents(self, node_ids: list[str]) -> dict[str, PartReport]:
        names = [f"agent:{node_id}" for node_id in node_ids]
        return {
            reported.id: reported
            for start in range(0, len(names), SLICE)
            for reported in await self._read(names[start : start + SLICE])
        }

    async def sizes(self) -> Sizes:
        sizes = Sizes(*await self._database.run("measure_store"))
        return sizes._replace(oldest_wait=sizes.oldest_wait / 1e6)

    async def write_refusal(self) -> FleetprofError | None:
        try:
            await self._database.check()
        except FleetprofError as error:
            return error
        return None

    async def info(self) -> RedisInfo:
        try:
            info = await self._database.command("INFO")
        except (FleetprofError, redis.ResponseError):
            # Some hosted services and access lists refuse INFO. Other commands show if Redis is down.
            return RedisInfo()
        return RedisInfo(
            info.get("used_memory"),
            info.get("maxmemory") or None,
            info.get("maxmemory_policy", ""),
            "err" in (info.get("aof_last_bgrewrite_status"), info.get("rdb_last_bgsave_status")),
        )

    async def _read(self, names: list[str] | None) -> list[PartReport]:
        found = []
        for name, packed, seen, age, stopped_by in await self._database.run("read_vitals", names=names):
            type, _, id = name.decode().partition(":")
            found.append(PartReport(type, id, packed, to_time(seen), age / 1e6, stopped_by.decode()))
        return found
