"""Captures for the alerts that wait for a rule. It runs on the leader API, in the rules' round."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from fleetprof.api.alerts.mapping import Fallback, describe, fallback_for, selector_for, unmatched
from fleetprof.api.fleet.processes import AgentListing, ProcessLister
from fleetprof.api.rules.firer import Firer
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.common.text import plural
from fleetprof.model.alerts import AlertOutcome
from fleetprof.model.codes import ErrorCode
from fleetprof.model.listing import no_match
from fleetprof.model.requests import Selector
from fleetprof.model.rules import AlertCondition, RuleSpec
from fleetprof.store.alerts import AlertStore, StoredAlert, WaitingAlert
from fleetprof.store.nodes import KnownNode, Nodes
from fleetprof.store.rules import MissedAlert, RuleStore, StoredRule

# After these errors, an alert is tried again at each round for a while.
_TRANSIENT = (
    ErrorCode.AGENT_UNREACHABLE,
    ErrorCode.OVERLOADED,
    ErrorCode.STORE_UNAVAILABLE,
    ErrorCode.UPGRADE_NEEDED,
)
_RETRY_FOR = timedelta(minutes=5)
# An operator asked for these, so they are no problem with the rule.
_INTENDED = (ErrorCode.CAPPED, ErrorCode.CAPTURES_DISABLED)


class _Result(NamedTuple):
    outcome: str
    detail: str
    remedy: str = ""


class AlertResponder:
    def __init__(
        self, store: AlertStore, rules: RuleStore, nodes: Nodes, lister: ProcessLister, firer: Firer
    ) -> None:
        self._store, self._rules, self._nodes, self._lister, self._firer = store, rules, nodes, lister, firer

    async def respond(self, rule: StoredRule, spec: RuleSpec, condition: AlertCondition) -> None:
        if not (alerts := await self._store.waiting(rule)):
            return
        choices = await asyncio.to_thread(self._map, spec, condition, alerts, await self._nodes.all())
        wanted = (each for first, fallback in choices for each in (first, *(fallback or ())))
        mapped = {str(each): each for each in wanted if isinstance(each, Selector)}
        listing = await self._lister.collect(list(mapped.values()), {})
        selectors = await asyncio.to_thread(lambda: [_choose(*each, listing) for each in choices])
        # In a storm, many alerts share a selector. If one of them starts no capture, neither will the others.
        results, refusals, capped = list[_Result](), dict[str, _Result](), None
        for waiting, selector in zip(alerts, selectors, strict=True):
            result = selector if isinstance(selector, _Result) else refusals.get(str(selector)) or capped
            if result is None:
                assert isinstance(selector, Selector)
                result = await self._capture(rule, waiting.alert, selector, listing)
                if result.outcome != "captured":
                    refusals[str(selector)] = result
                capped = result if result.outcome == ErrorCode.CAPPED else None
            results.append(result)
        await self._settle(rule, alerts, results)

    @staticmethod
    def _map(
        spec: RuleSpec, condition: AlertCondition, alerts: Sequence[WaitingAlert], nodes: Sequence[KnownNode]
    ) -> list[tuple[Selector | _Result, Fallback | None]]:
        found: list[tuple[Selector | _Result, Fallback | None]] = []
        for waiting in alerts:
            arguments = spec.selector, condition, waiting.alert.labels, nodes
            try:
                first: Selector | _Result = selector_for(*arguments)
            except FleetprofError as error:
                first = _Result(error.code, error.detail, error.remedy)
            found.append((first, fallback_for(*arguments)))
        return found

    async def _capture(
        self, rule: StoredRule, alert: StoredAlert, selector: Selector, listing: AgentListing
    ) -> _Result:
        try:
            processes = await asyncio.to_thread(listing.select, selector)
            if not processes:
                raise _none_found(selector, listing)
            if await self._firer.fire_alert(rule, alert, selector, processes):
                return _Result("captured", f"It selected {plural(len(processes), 'process')}.")
        except FleetprofError as error:
            return _Result(error.code, error.detail, error.remedy)
        if await self._rules.first_out_of_cooldown(rule, [str(selector)]):
            # The rule has just changed, or another firing is under way.
            return _Result(ErrorCode.OVERLOADED, "The rule was busy.")
        return _Result("cooldown", "Its processes were captured lately.")

    async def _settle(self, rule: StoredRule, alerts: Sequence[WaitingAlert], results: list[_Result]) -> None:
        settled, missed, clears_missed = [], None, False
        for (alert, received_at), result in zip(alerts, results, strict=True):
            name = describe(alert.labels)
            last = AlertOutcome(time=rule.read_at, alert=name, outcome=result.outcome, detail=result.detail)
            if result.outcome not in _TRANSIENT or rule.read_at - received_at > _RETRY_FOR:
                settled.append(alert.key)
            if result.outcome in ("captured", "cooldown"):
                clears_missed |= rule.missed_alert is not None and rule.missed_alert.alert == name
            elif result.outcome not in _INTENDED:
                detail = f"The alert {name} started no capture. {result.detail}"
                problem = Problem(code=result.outcome, detail=detail, remedy=result.remedy)
                missed = MissedAlert(time=rule.read_at, alert=name, problem=problem)
        await self._store.settle(rule, settled, last, missed, clears_missed=clears_missed)


def _choose(
    first: Selector | _Result, fallback: Fallback | None, listing: AgentListing
) -> Selector | _Result:
    if not fallback or (isinstance(first, Selector) and listing.select(first)):
        return first
    return first if listing.select(fallback.pod) else fallback.node


def _none_found(selector: Selector, listing: AgentListing) -> FleetprofError:
    for node_id, why in listing.missing_nodes.items():
        if listing.known[node_id].may_match(selector):
            return FleetprofError(why.code, why.detail, f"Try `fleetprof doctor --node {node_id}`.")
    return unmatched(no_match(selector, listing).detail)
