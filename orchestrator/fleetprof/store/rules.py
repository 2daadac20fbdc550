"""The stored rules, with their latest checks and firings."""

import json
import random
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, Json

from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.model.alerts import AlertOutcome
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import BatchRequest, ProfileRequest
from fleetprof.model.rules import (
    MAX_RULES,
    AlertCondition,
    Firing,
    IntervalCondition,
    RuleChanges,
    RuleSet,
    RuleSpec,
    RuleState,
)
from fleetprof.store.named import NamedStore, parse_spec
from fleetprof.store.stored_record import Time, decode_hash

# For how long an alert that started no capture is reported.
MISSED_ALERT_SECONDS = 86400


class Claim(NamedTuple):
    id: str
    request: ProfileRequest | BatchRequest


class MissedAlert(BaseModel):
    time: datetime
    alert: str
    problem: Problem


class StoredRule(BaseModel):
    """A rule's hash. Lua also keeps `subject`, `alert` and `slot_before` in it while a firing is claimed."""

    name: str
    spec_json: str = Field(alias="spec")
    updated: Time
    by: str
    # JSON of `matching`, `reading` and `problem` at the last check.
    check: str = "{}"
    checked: Time | None = None
    # JSON of the last `Firing`.
    firing: str | None = None
    # Intervals only: the last firing's time without jitter, and the share of the jitter that delays the next.
    slot: Time | None = None
    jitter_share: float = Field(0, alias="luck")
    # While a firing is claimed: its id, and JSON of its request.
    claim: str | None = None
    request: str | None = None
    # Alert rules only: the last alert, and the last one that should have started a capture and didn't.
    last_alert: Json[AlertOutcome] | None = None
    missed_alert: Json[MissedAlert] | None = None
    # These are not in the hash. The time is from Redis's clock.
    fired_last_hour: int
    waiting_alerts: int
    read_at: Time

    @property
    def spec(self) -> RuleSpec | None:
        return parse_spec(RuleSpec, self.spec_json)

    @property
    def abandoned_claim(self) -> Claim | None:
        """The leader ends its claims within a round, so any that it finds at the start was abandoned."""
        if not (self.claim and self.request):
            return None
        request = parse_spec(BatchRequest, self.request) or parse_spec(ProfileRequest, self.request)
        return Claim(self.claim, request) if request else None

    @property
    def next_at(self) -> datetime | None:
        condition = self.spec.condition if self.spec and self.spec.enabled else None
        if not isinstance(condition, IntervalCondition):
            return None
        if self.slot is None:
            return self.updated
        return self.slot + timedelta(seconds=condition.every + self.jitter_share * condition.jitter)

    @property
    def state(self) -> RuleState:
        check, missed = json.loads(self.check), self.missed_alert
        if missed and (self.read_at - missed.time).total_seconds() < MISSED_ALERT_SECONDS:
            check["problem"] = missed.problem
        return RuleState(
            **check,
            last_alert=self.last_alert,
            checked_at=self.checked,
            fired_last_hour=self.fired_last_hour,
            next_at=self.next_at,
            last_firing=Firing.model_validate_json(self.firing) if self.firing else None,
        )


class RuleStore(NamedStore):
    noun, limit = "rule", MAX_RULES

    async def read(self, name: str | None = None) -> list[StoredRule]:
        now, found = await self._database.run("read_rules", names=None if name is None else [name])
        return [
            StoredRule(
                **decode_hash(fields), name=named, fired_last_hour=fired, waiting_alerts=alerts, read_at=now
            )
            for named, fields, fired, alerts in sorted(found)
        ]

    async def apply(self, wanted: RuleSet, by: str) -> RuleChanges:
        changes = RuleChanges()
        reply = await self._apply(wanted.rules, by, prune=wanted.prune, dry_run=wanted.dry_run)
        self._raise_if_refused(reply, "")
        for name, what in sorted(reply):
            getattr(changes, what.decode()).append(name.decode())
        return changes

    async def put(self, spec: RuleSpec, by: str, *, replace: bool) -> None:
        self._raise_if_refused(await self._apply([spec], by, expected=None if replace else ""), spec.name)

    async def swap(self, stored: StoredRule, spec: RuleSpec, by: str) -> bool:
        """False if the rule has changed since it was read."""
        return bool(await self._apply([spec], by, expected=stored.spec_json) != b"taken")

    async def _apply(self, specs: Sequence[RuleSpec], by: str, **request: object) -> Any:
        # A rule that an earlier release stored lacks the newer fields. If it means the same, it is unchanged.
        stored = {_json(rule.spec): rule.spec_json for rule in await self.read() if rule.spec}
        rules = [
            {
                "name": spec.name,
                "spec": stored.get(text, text),
                "note": _audit_detail(spec),
                "takes_alerts": spec.enabled and isinstance(spec.condition, AlertCondition),
            }
            for spec, text in zip(specs, map(_json, specs), strict=True)
        ]
        return await self._database.run("apply_rules", rules=rules, by=by, limit=self.limit, **request)

    async def store_checks(self, checks: Sequence[tuple[StoredRule, RuleState]]) -> None:
        described = [
            {
                "name": rule.name,
                "spec": rule.spec_json,
                "check": state.model_dump_json(include={"matching", "reading", "problem"}),
            }
            for rule, state in checks
        ]
        await self._database.run("store_checks", checks=described)

    async def first_out_of_cooldown(self, rule: StoredRule, subjects: Sequence[str]) -> str | None:
        """The first subject that is not in cooldown."""
        assert rule.spec
        subject = await self._database.run(
            "first_out_of_cooldown", name=rule.name, subjects=subjects, cooldown=rule.spec.cooldown
        )
        return subject.decode() if subject else None

    async def claim(
        self, rule: StoredRule, subject: str, request: ProfileRequest | BatchRequest, alert: str | None = None
    ) -> Claim | None:
        """None if the rule has changed, isn't due or is in cooldown, or the alert no longer waits.

        Raises if only the cap prevents it.
        """
        spec, claim = rule.spec, Claim(uuid.uuid4().hex, request)
        assert spec
        outcome = await self._database.run(
            "claim_firing",
            name=rule.name,
            spec=rule.spec_json,
            claim=claim.id,
            subject=subject,
            alert=alert,
            request=request.model_dump_json(exclude_unset=True),
            cooldown=spec.cooldown,
            max_per_hour=spec.max_per_hour,
            jitter_share=random.random(),
            **spec.condition.model_dump(include={"every", "jitter"}),
        )
        if outcome == b"capped":
            detail = f"Its condition holds, but it has reached its cap of {spec.max_per_hour} an hour."
            raise FleetprofError(ErrorCode.CAPPED, detail)
        return claim if outcome else None

    async def end_claim(self, rule: StoredRule, claim: Claim, firing: Firing | None) -> None:
        """Records the firing, or undoes the claim if there is none."""
        fired = firing.model_dump_json() if firing else None
        await self._database.run("end_claim", name=rule.name, claim=claim.id, firing=fired)


def _json(spec: RuleSpec) -> str:
    # Parse it again, so that 30 and 30.0, or a default and its explicit value, give the same text.
    normalized = RuleSpec.model_validate_json(spec.model_dump_json())
    return json.dumps(normalized.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))


def _audit_detail(spec: RuleSpec) -> str:
    prefix = "" if spec.enabled else "disabled: "
    notify = f", to {' and '.join(spec.notify)}" if spec.notify else ""
    return f"{prefix}{spec.capture.kind} on {spec.condition}{notify}, of {spec.selector}"[:500]
