"""This API's own readings, and the health of the whole service, limited to what a caller may see."""

import asyncio
import time
import uuid
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from fleetprof.api.auth.callers import Caller
from fleetprof.api.health import problems
from fleetprof.api.health.parts import agent_part, reported_part
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import matches_any
from fleetprof.model.codes import HealthCode
from fleetprof.model.health import (
    WINDOW,
    AgentVitals,
    Health,
    HealthProblem,
    Part,
    QueueHealth,
    StoreHealth,
    Vitals,
    VitalsReceipt,
)
from fleetprof.runtime.readings import Readings
from fleetprof.store.health import REPORT_SECONDS, HealthStore, PartReport, pack_vitals
from fleetprof.store.nodes import KnownNode, Nodes
from fleetprof.store.records import Records

# The total for the fleet, so that a large fleet doesn't slow the API. A small one reports on every heartbeat.
_AGENT_REPORTS_PER_SECOND = 20
_LONGEST_PAUSE_SECONDS = 300.0
# Shorter than other requests' timeout, because health must answer even when Redis hangs.
_STORE_SECONDS = 5.0

# Returns the problems of one feature, such as rules, that a caller may see.
Check = Callable[[Caller], Awaitable[list[HealthProblem]]]


class Monitor:
    def __init__(
        self,
        settings: ApiSettings,
        store: HealthStore,
        nodes: Nodes,
        records: Records,
        checks: Sequence[Check],
    ) -> None:
        self._settings, self._store, self._nodes = settings, store, nodes
        self._records, self._checks = records, checks
        self._depths: deque[int] = deque(maxlen=WINDOW)
        self._next_report = 0.0
        self.id = uuid.uuid4().hex
        self.readings = Readings()
        self.requests_in_flight = 0

    async def take_readings(self) -> None:
        """Called once in each iteration of the control loop."""
        sizes = await self._store.sizes()
        self._depths.append(sizes.singles + sizes.batch_members)
        self.readings.queue_waits.append(sizes.oldest_wait)
        if time.monotonic() >= self._next_report:
            await self._store.report_api(self.id, self._vitals())
            self._next_report = time.monotonic() + REPORT_SECONDS

    async def withdraw(self) -> None:
        with suppress(FleetprofError, TimeoutError):
            await asyncio.wait_for(self._store.withdraw_api(self.id), 1)

    async def record_agent_report(self, node_id: str, report: AgentVitals) -> VitalsReceipt | None:
        """Returns None if the report is not from the node's agent."""
        agents = await self._store.report_agent(node_id, report)
        if agents is None:
            return None
        self.readings.heartbeat_delays.extend(report.vitals.heartbeat_delay[-1:])
        return VitalsReceipt(pause=min(agents / _AGENT_REPORTS_PER_SECOND, _LONGEST_PAUSE_SECONDS))

    async def workers(self, caller: Caller) -> list[Part]:
        reports = await self._store.apis_and_workers()
        return [reported_part(report, caller) for report in reports if report.type == "worker"]

    async def why_no_worker(self, workers: Sequence[Part]) -> Notice:
        if refusal := await self._store.write_refusal():
            return refusal.problem.as_notice()
        return Notice(code=HealthCode.NO_WORKER, detail=problems.no_worker_detail(workers))

    async def health(self, caller: Caller, node_ids: Sequence[str] = (), limit: int | None = 100) -> Health:
        """`node_ids`, which are globs, and `limit` narrow the list of agents, but not the problems."""
        now = datetime.now(UTC)
        own = reported_part(PartReport("api", self.id, pack_vitals(self._vitals()), now, 0), caller)
        health = Health(status="ok", checked_at=now, apis=[own])
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                nodes = [node for node in await self._nodes.all() if caller.allows_node(node)]
                reports = await self._store.agents([node.node_id for node in nodes])
                await self._fill(health, nodes, caller)
        except FleetprofError as error:
            health.problems = [HealthProblem(severity="error", **vars(error.problem))]
        except TimeoutError:
            detail = f"Redis didn't answer within {_STORE_SECONDS:g} s."
            remedy = "Check its load, and the network."
            health.problems = [problems.error(HealthCode.STORE_UNAVAILABLE, detail, remedy)]
        else:
            await asyncio.to_thread(_add_agents, health, nodes, reports, node_ids, limit)
        health.problems.sort(key=lambda problem: problem.severity != "error")
        health.status = health.problems[0].severity if health.problems else "ok"
        return health

    async def _fill(self, health: Health, nodes: list[KnownNode], caller: Caller) -> None:
        sizes, info = await self._store.sizes(), await self._store.info()
        depth = sizes.singles + sizes.batch_members
        queue = health.queue = QueueHealth(
            **sizes._asdict(),
            depth=depth,
            limit=self._settings.max_queued,
            recent=[*self._depths, depth][-WINDOW:],
        )
        store = health.store = StoreHealth(
            **sizes._asdict(),
            budget_bytes=self._settings.store_budget_bytes,
            memory_bytes=info.used_bytes,
            max_memory_bytes=info.max_bytes,
        )
        for report in await self._store.apis_and_workers():
            if report.id != self.id:
                parts = health.apis if report.type == "api" else health.workers
                parts.append(reported_part(report, caller))
        for parts in (health.apis, health.workers):
            parts.sort(key=lambda part: (part.status != "online", part.id))
        health.agent_counts = {"online": 0, "silent": 0, "stopped": 0, **Counter(n.status for n in nodes)}
        if refusal := await self._store.write_refusal():
            # No part can report now, so their silence says nothing about them.
            health.problems = [HealthProblem(severity="error", **vars(refusal.problem))]
            return
        health.problems = [
            *problems.of_workers(health.workers, queue),
            *problems.of_nodes(nodes),
            *problems.of_queue(queue),
            *problems.of_store(store, info.policy, save_failed=info.save_failed),
            *problems.of_silent_parts(health.apis),
            *problems.of_switch(await self._records.captures_enabled()),
            *[problem for check in self._checks for problem in await check(caller)],
        ]

    def _vitals(self) -> Vitals:
        return self.readings.vitals(
            calls_in_flight=self.requests_in_flight, asyncio_tasks=len(asyncio.all_tasks())
        )


def _add_agents(
    health: Health,
    nodes: list[KnownNode],
    reports: dict[str, PartReport],
    globs: Sequence[str],
    limit: int | None,
) -> None:
    """Checks every agent for problems, but computes full statistics only for the agents that it lists."""
    by_id = {node.node_id: node for node in nodes}
    all_agents = [agent_part(node, reports.get(node.node_id), brief=True) for node in nodes]
    parts = [*health.apis, *health.workers, *all_agents]
    health.problems += [*problems.of_protocols(parts), *problems.of_event_loops(parts)]
    wanted = [agent for agent in all_agents if not globs or matches_any(agent.id, globs)]
    listed = sorted(wanted, key=problems.unhealthy_first)[:limit]
    health.agents = [agent_part(by_id[agent.id], reports.get(agent.id)) for agent in listed]
