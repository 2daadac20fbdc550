"""Checking every rule against the fleet, round after round, on the API that holds the upkeep."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.api.fleet.processes import Fleet, Survey, may_hold
from fleetprof.api.rules.conditions import Watch
from fleetprof.api.rules.firer import Firer
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Process
from fleetprof.model.requests import Selector
from fleetprof.model.rules import IntervalCondition, MemoryLimitCondition, RuleSpec, RuleState
from fleetprof.runtime.readings import Readings
from fleetprof.store.nodes import Nodes
from fleetprof.store.rules import RuleStore, StoredRule

log = logging.getLogger(__name__)

# Matching every node against a list of names costs the square of its length.
_MOST_NODES_NAMED = 200


class _Active(NamedTuple):
    rule: StoredRule
    spec: RuleSpec


class Engine:
    def __init__(
        self, store: RuleStore, nodes: Nodes, fleet: Fleet, firer: Firer, readings: Readings, period: float
    ) -> None:
        self._store, self._nodes, self._fleet, self._firer = store, nodes, fleet, firer
        self._readings, self._period = readings, period
        self._watches: dict[str, Watch] = {}
        self._our_turn = asyncio.Event()

    def take_turn(self) -> None:
        """Called for as long as this API holds the upkeep."""
        self._our_turn.set()

    def lose_turn(self) -> None:
        # What processes did meanwhile is unknown here.
        self._our_turn.clear()
        self._watches = {}

    async def run(self) -> None:
        """Beside the upkeep, which must not wait for slow agents."""
        while True:
            await self._our_turn.wait()
            began = time.monotonic()
            try:
                with self._readings.phase("rules"):
                    await self._round()
            except FleetprofError as error:
                log.debug("the rules weren't checked: %s", error.detail)
            except Exception:
                log.exception("checking the rules hit an error of its own")
            # A large fleet gets slower rounds rather than a busy API.
            await asyncio.sleep(max(began + self._period - time.monotonic(), self._period / 2))

    async def _round(self) -> None:
        active = [
            _Active(rule, spec)
            for rule in await self._store.read()
            if (spec := rule.spec) and spec.enabled and (rule.next_at or rule.read_at) <= rule.read_at
        ]
        watches = {spec.name: self._watch_for(spec) for _, spec in active}
        self._watches = watches
        if not active:
            return
        survey = await self._survey([spec.selector for _, spec in active])
        now = time.time()
        checks = [
            (rule, await self._check(rule, spec, watches[spec.name], survey, now)) for rule, spec in active
        ]
        await self._store.note_checks(checks)

    def _watch_for(self, spec: RuleSpec) -> Watch:
        watch = self._watches.get(spec.name)
        return watch if watch and watch.condition == spec.condition else Watch(spec.condition)

    async def _survey(self, selectors: Sequence[Selector]) -> Survey:
        """One listing from each node that any rule is about."""
        nodes = await self._nodes.all()
        wanted = [node.node_id for node in nodes if any(may_hold(node, selector) for selector in selectors)]
        if not wanted:
            return Survey()
        return await self._fleet.survey(
            Selector(nodes=wanted) if len(wanted) <= _MOST_NODES_NAMED else None, {}
        )

    async def _check(
        self, rule: StoredRule, spec: RuleSpec, watch: Watch, survey: Survey, now: float
    ) -> RuleState:
        processes = await asyncio.to_thread(survey.select, spec.selector)
        state = RuleState(matching=len(processes), problem=_blind_spot(spec, processes, survey))
        try:
            if isinstance(spec.condition, IntervalCondition):
                # It stays due until there is something to capture.
                if processes:
                    await self._firer.fire_batch(rule, spec, spec.condition)
            else:
                readings = await asyncio.to_thread(watch.observe, processes, now, survey.missing_nodes)
                state.reading = readings[0].value if readings else None
                breaches = [reading for reading in readings if reading.breach]
                if breaches and (captured := await self._firer.fire_profile(rule, spec, breaches)):
                    watch.fired(captured, now)
        except FleetprofError as error:
            state.problem = error.problem
        return state


def _blind_spot(spec: RuleSpec, processes: Sequence[Process], survey: Survey) -> Problem | None:
    for node_id, why in survey.missing_nodes.items():
        # A silent node is reported as such already.
        if survey.nodes[node_id].online and may_hold(survey.nodes[node_id], spec.selector):
            return Problem(
                code=ErrorCode.AGENT_UNREACHABLE,
                detail=why,
                remedy=f"Try `fleetprof doctor --node {node_id}`.",
            )
    unlimited = processes and not any(process.memory_limit_bytes for process in processes)
    if unlimited and isinstance(spec.condition, MemoryLimitCondition):
        return Problem(
            code=ErrorCode.NO_MEMORY_LIMIT,
            detail="None of the processes that it selects is in a cgroup with a memory limit.",
            remedy="Give them one, or use the condition rss_growth.",
        )
    return None
