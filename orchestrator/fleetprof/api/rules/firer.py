"""Claims a rule's firing and submits its capture. A claim holds its request, so any API can finish it."""

import logging
from collections.abc import Sequence
from datetime import UTC
from typing import Any

from fleetprof.api.alerts.mapping import describe
from fleetprof.api.auth.callers import Caller
from fleetprof.api.captures.submitter import Submitter
from fleetprof.api.rules.conditions import Reading
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Process
from fleetprof.model.options import RECORDED_KINDS
from fleetprof.model.requests import BatchRequest, ProfileRequest, Retention, Selector
from fleetprof.model.rules import (
    AlertCondition,
    CpuCondition,
    Firing,
    IntervalCondition,
    RuleSpec,
    StallCondition,
)
from fleetprof.model.tokens import TokenInfo
from fleetprof.model.triggers import Trigger
from fleetprof.store.alerts import StoredAlert
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.rules import Claim, RuleStore, StoredRule

log = logging.getLogger(__name__)

# More than the processes that can be in cooldown at once under any reasonable cap.
_MAX_SUBJECTS = 2000
# The subject of a firing that covers the whole selector.
_ALL = "all"
# How much a capture of a recorded process shows of the time before the condition began to hold.
_LEAD_SECONDS = 30.0
# An alert begins only once its own `for` has passed, and may first reach us long after that.
_ALERT_LEAD_SECONDS, _MAX_ALERT_AGE_SECONDS = 120.0, 780.0


class Firer:
    def __init__(self, store: RuleStore, submitter: Submitter, destinations: DestinationStore) -> None:
        self._store, self._submitter, self._destinations = store, submitter, destinations

    async def fire(self, rule: StoredRule, spec: RuleSpec, breaches: Sequence[Reading]) -> list[Process]:
        """Captures the process with the highest reading that is not in cooldown. Returns what it captured.

        A stalled rank holds up the others, so the whole selector is captured then.
        """
        ranks = [breach for breach in breaches if "rank" in breach.process.labels]
        if ranks and isinstance(spec.condition, StallCondition):
            batch = BatchRequest(**_submission(spec, ranks[0]), selector=spec.selector)
            return [breach.process for breach in breaches] if await self._fire(rule, _ALL, batch) else []
        by_key = {breach.process.process_key: breach for breach in breaches[:_MAX_SUBJECTS]}
        if not (key := await self._store.first_out_of_cooldown(rule, list(by_key))):
            return []
        process = by_key[key].process
        request = ProfileRequest(
            **_submission(spec, by_key[key]), node_id=process.node_id, pid=process.pid, process_key=key
        )
        return [process] if await self._fire(rule, key, request) else []

    async def fire_interval(self, rule: StoredRule, spec: RuleSpec, interval: IntervalCondition) -> None:
        options = _options(spec, None, f"It runs {interval}.")
        await self._fire(rule, _ALL, BatchRequest(**options, selector=spec.selector, sample=interval.sample))

    async def fire_alert(
        self, rule: StoredRule, alert: StoredAlert, selector: Selector, processes: Sequence[Process]
    ) -> bool:
        """The cooldown is for each selector, which stands for one pod or node."""
        spec, age = rule.spec, (rule.read_at - alert.starts_at).total_seconds()
        assert spec and isinstance(spec.condition, AlertCondition)
        began = alert.starts_at.astimezone(UTC)
        detail = f"The alert {describe(alert.labels)} began at {began:%H:%M:%S} UTC."
        before = min(max(age, 0), _MAX_ALERT_AGE_SECONDS) + _ALERT_LEAD_SECONDS
        options = _options(spec, None, detail) | _time_before(spec, processes, before)
        request = BatchRequest(**options, selector=selector, sample=spec.condition.sample)
        return await self._fire(rule, str(selector), request, alert.key)

    async def resume(self, rule: StoredRule) -> None:
        """Finishes a firing whose API died, or lost Redis, after claiming it."""
        if not (rule.spec and (claim := rule.abandoned_claim)):
            return
        try:
            await (
                self._submit(rule, claim) if rule.spec.enabled else self._store.end_claim(rule, claim, None)
            )
        except FleetprofError as error:
            log.warning("rule %s couldn't finish a firing: %s", rule.name, error.detail)

    async def _fire(
        self, rule: StoredRule, subject: str, request: ProfileRequest | BatchRequest, alert: str | None = None
    ) -> bool:
        if claim := await self._store.claim(rule, subject, request, alert):
            await self._submit(rule, claim)
        return claim is not None

    async def _submit(self, rule: StoredRule, claim: Claim) -> None:
        # Token names can't contain a colon, so no token can pose as a rule or push out its results.
        caller, request = Caller(TokenInfo(name=f"rule:{rule.name}", role="profile")), claim.request
        try:
            # The claim's id is the idempotency key, so a firing that is finished twice captures once.
            if isinstance(request, BatchRequest):
                record = await self._submitter.batch(caller, request, claim.id)
            else:
                record = await self._submitter.profile(caller, request, claim.id)
        except FleetprofError as error:
            # If the connection to Redis broke, the capture may have been stored, so the claim stays.
            if error.code != ErrorCode.STORE_UNAVAILABLE:
                await self._store.end_claim(rule, claim, None)
            raise
        trigger = record.spec.trigger
        assert trigger and rule.spec
        await self._destinations.await_answer(record.id, caller.name, rule.spec.notify)
        identity: dict[str, Any] = {"batch_id" if record.type == "batch" else "profiling_id": record.id}
        log.info("rule %s fired: %s", rule.name, trigger.detail, extra=identity)
        firing = Firing(
            **identity,
            time=record.created,
            node_id=record.node or None,
            pid=record.spec.pid,
            reading=trigger.reading,
            detail=trigger.detail,
        )
        await self._store.end_claim(rule, claim, firing)


def _submission(spec: RuleSpec, breach: Reading) -> dict[str, Any]:
    held = spec.condition.for_ if isinstance(spec.condition, CpuCondition | StallCondition) else 0.0
    return _options(spec, breach.value, breach.breach) | _time_before(
        spec, [breach.process], held + _LEAD_SECONDS
    )


def _time_before(spec: RuleSpec, processes: Sequence[Process], seconds: float) -> dict[str, float]:
    """The option that adds the recorded past, unless there is none or the rule's capture excludes it."""
    capture, recorded = spec.capture, max(process.recorded_seconds or 0 for process in processes)
    rules_it_out = capture.before or capture.looks_back or capture.native or capture.tasks
    if capture.kind not in RECORDED_KINDS or rules_it_out or recorded < 1:
        return {}
    return {"before": min(seconds, recorded)}


def _options(spec: RuleSpec, reading: float | None, detail: str) -> dict[str, Any]:
    type = spec.condition.type
    return {
        **spec.capture.model_dump(exclude={"duration"} if spec.capture.looks_back else None),
        "tags": {**spec.capture.tags, "rule": spec.name, "trigger": type},
        "trigger": Trigger(type=type, rule=spec.name, reading=reading, detail=detail),
        "retention": Retention(group="captures", keep=spec.keep),
    }
