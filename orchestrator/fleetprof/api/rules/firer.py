"""Claims a rule's firing and submits its capture."""

import logging
from collections.abc import Awaitable, Sequence
from typing import Any

from fleetprof.api.auth.callers import Caller
from fleetprof.api.captures.submitter import Submitter
from fleetprof.api.rules.conditions import Reading
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Process
from fleetprof.model.requests import BatchRequest, ProfileRequest, Retention
from fleetprof.model.rules import Firing, IntervalCondition, RuleSpec
from fleetprof.model.tokens import TokenInfo
from fleetprof.model.triggers import Trigger
from fleetprof.store.rules import Claim, RuleStore, StoredRule
from fleetprof.store.stored_record import StoredRecord

log = logging.getLogger(__name__)

# More than the processes that can be in cooldown at once under any reasonable cap.
_MAX_SUBJECTS = 2000


class Firer:
    def __init__(self, store: RuleStore, submitter: Submitter) -> None:
        self._store, self._submitter = store, submitter

    async def fire_profile(
        self, rule: StoredRule, spec: RuleSpec, breaches: Sequence[Reading]
    ) -> Process | None:
        """Captures and returns the process with the highest reading that is not in cooldown, if any."""
        by_key = {breach.process.process_key: breach for breach in breaches[:_MAX_SUBJECTS]}
        claim = await self._store.claim(rule, list(by_key))
        if claim is None:
            return None
        process, reading, detail = by_key[claim.subject]
        request = ProfileRequest(
            **_submission(spec, reading, detail),
            node_id=process.node_id,
            pid=process.pid,
            process_key=process.process_key,
        )
        await self._submit(rule, claim, self._submitter.profile(_caller(spec), request))
        return process

    async def fire_batch(self, rule: StoredRule, spec: RuleSpec, interval: IntervalCondition) -> None:
        if claim := await self._store.claim(rule, ["all"]):
            submission = _submission(spec, None, f"It runs {interval}.")
            request = BatchRequest(**submission, selector=spec.selector, sample=interval.sample)
            await self._submit(rule, claim, self._submitter.batch(_caller(spec), request))

    async def _submit(self, rule: StoredRule, claim: Claim, submitting: Awaitable[StoredRecord]) -> None:
        try:
            record = await submitting
        except FleetprofError as error:
            # If the connection to Redis broke, the capture may have been stored, so the claim stays.
            if error.code != ErrorCode.STORE_UNAVAILABLE:
                await self._store.end_claim(rule, claim, None)
            raise
        trigger = record.spec.trigger
        assert trigger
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


def _caller(spec: RuleSpec) -> Caller:
    # Token names can't contain a colon, so no token can pose as a rule or push out its results.
    return Caller(TokenInfo(name=f"rule:{spec.name}", role="profile"))


def _submission(spec: RuleSpec, reading: float | None, detail: str) -> dict[str, Any]:
    type = spec.condition.type
    return {
        **spec.capture.model_dump(),
        "tags": {**spec.capture.tags, "rule": spec.name, "trigger": type},
        "trigger": Trigger(type=type, rule=spec.name, reading=reading, detail=detail),
        "retention": Retention(group="captures", keep=spec.keep),
    }
