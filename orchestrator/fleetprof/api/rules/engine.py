"""Checks every rule against the fleet at a fixed period. It runs only on the leader API."""

import asyncio
import logging
import time
from collections.abc import Sequence

from fleetprof.api.alerts.responder import AlertResponder
from fleetprof.api.fleet.processes import AgentListing, ProcessLister
from fleetprof.api.recorders.manager import not_allowed
from fleetprof.api.rules.conditions import ConditionTracker
from fleetprof.api.rules.firer import Firer
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Process
from fleetprof.model.rules import (
    AlertCondition,
    IntervalCondition,
    MemoryLimitCondition,
    RuleSpec,
    RuleState,
    StallCondition,
)
from fleetprof.runtime.readings import Readings
from fleetprof.store.rules import RuleStore, StoredRule

log = logging.getLogger(__name__)


class RuleEngine:
    def __init__(
        self,
        store: RuleStore,
        lister: ProcessLister,
        firer: Firer,
        responder: AlertResponder,
        readings: Readings,
        period: float,
    ) -> None:
        self._store, self._lister, self._firer = store, lister, firer
        self._responder, self._readings, self._period = responder, readings, period
        self._trackers: dict[str, ConditionTracker] = {}
        self._is_leader = asyncio.Event()

    def set_leader(self, is_leader: bool) -> None:
        if is_leader:
            self._is_leader.set()
        else:
            self._is_leader.clear()
            # The histories would have a gap by the time this API leads again.
            self._trackers = {}

    async def run(self) -> None:
        """A task of its own, so that slow agents don't delay the control loop."""
        while True:
            await self._is_leader.wait()
            began = time.monotonic()
            try:
                with self._readings.phase("rules"):
                    await self._round()
            except FleetprofError as error:
                log.debug("the rules weren't checked: %s", error.detail)
            except Exception:
                log.exception("unexpected error while checking the rules")
            # Sleep for at least half a period, so that a large fleet can't keep the API busy.
            await asyncio.sleep(max(began + self._period - time.monotonic(), self._period / 2))

    async def _round(self) -> None:
        rules = await self._store.read()
        if abandoned := [rule for rule in rules if rule.abandoned_claim]:
            for rule in abandoned:
                await self._firer.resume(rule)
            rules = await self._store.read()
        active = []
        for rule in rules:
            if not ((spec := rule.spec) and spec.enabled):
                continue
            if isinstance(spec.condition, AlertCondition):
                if rule.waiting_alerts:
                    await self._responder.respond(rule, spec, spec.condition)
            elif (rule.next_at or rule.read_at) <= rule.read_at:
                active.append((rule, spec))
        trackers = {spec.name: self._tracker_for(spec) for _, spec in active}
        self._trackers = trackers
        if not active:
            return
        listing = await self._lister.collect([spec.selector for _, spec in active], {})
        now = time.time()
        checks = [
            (rule, await self._check(rule, spec, trackers[spec.name], listing, now)) for rule, spec in active
        ]
        await self._store.store_checks(checks)

    def _tracker_for(self, spec: RuleSpec) -> ConditionTracker:
        known = self._trackers.get(spec.name)
        return known if known and known.condition == spec.condition else ConditionTracker(spec.condition)

    async def _check(
        self, rule: StoredRule, spec: RuleSpec, tracker: ConditionTracker, listing: AgentListing, now: float
    ) -> RuleState:
        processes = await asyncio.to_thread(listing.select, spec.selector)
        state = RuleState(matching=len(processes), problem=_coverage_problem(spec, processes, listing))
        try:
            if isinstance(spec.condition, IntervalCondition):
                # It stays due until there is something to capture.
                if processes:
                    await self._firer.fire_interval(rule, spec, spec.condition)
            else:
                readings = await asyncio.to_thread(tracker.observe, processes, now, listing.missing_nodes)
                state.reading = readings[0].value if readings else None
                if breaches := [reading for reading in readings if reading.breach]:
                    for captured in await self._firer.fire(rule, spec, breaches):
                        tracker.fired(captured, now)
        except FleetprofError as error:
            state.problem = error.problem
        return state


def _coverage_problem(spec: RuleSpec, processes: Sequence[Process], listing: AgentListing) -> Problem | None:
    for node_id, why in listing.missing_nodes.items():
        # Health already reports a silent node.
        if listing.known[node_id].online and listing.known[node_id].may_match(spec.selector):
            remedy = f"Try `fleetprof doctor --node {node_id}`."
            return Problem(code=why.code, detail=why.detail, remedy=remedy)
    if isinstance(spec.condition, StallCondition):
        for node_id in {process.node_id for process in processes}:
            if listing.known[node_id].registration.recording is None:
                return not_allowed(f"A stall is seen by recording, which node {node_id} doesn't allow.")
    unlimited = processes and not any(process.memory_limit_bytes for process in processes)
    if unlimited and isinstance(spec.condition, MemoryLimitCondition):
        detail = "None of the processes that it selects is in a cgroup with a memory limit."
        return FleetprofError(ErrorCode.NO_MEMORY_LIMIT, detail).problem
    return None
