"""The rules, and what each has done lately."""

import json
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.rules import MAX_RULES, Firing, IntervalCondition, RuleChanges, RuleSpec, RuleState
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Database
from fleetprof.store.stored_record import to_time


@lru_cache(maxsize=2 * MAX_RULES)
def _parse(spec: str) -> RuleSpec | None:
    try:
        return RuleSpec.model_validate_json(spec)
    except ValidationError:
        return None


@dataclass(frozen=True)
class StoredRule:
    """The fields of the hash:

    spec, updated, by            the rule as JSON, and when and by whom it was last changed
    check, checked               JSON of `matching`, `reading` and `problem`, and when they were found
    firing                       JSON of the last one
    slot, luck                   an interval's last time without jitter, and the next one's share of it
    claim, subject, slot_before  present while a firing is under way
    """

    name: str
    fields: dict[str, str]
    fired_last_hour: int
    # Redis's time.
    read_at: datetime

    @property
    def spec(self) -> RuleSpec | None:
        """None where a newer version wrote it, with something that this one doesn't know."""
        return _parse(self.fields["spec"])

    @property
    def next_at(self) -> datetime | None:
        condition = self.spec.condition if self.spec and self.spec.enabled else None
        if not isinstance(condition, IntervalCondition):
            return None
        if "slot" not in self.fields:
            return to_time(self.fields["updated"])
        wait = condition.every + float(self.fields["luck"]) * condition.jitter
        return to_time(self.fields["slot"]) + timedelta(seconds=wait)

    @property
    def state(self) -> RuleState:
        fields = self.fields
        return RuleState(
            **json.loads(fields.get("check", "{}")),
            checked_at=to_time(fields["checked"]) if "checked" in fields else None,
            fired_last_hour=self.fired_last_hour,
            next_at=self.next_at,
            last_firing=Firing.model_validate_json(fields["firing"]) if "firing" in fields else None,
        )


class Claim(NamedTuple):
    id: str
    subject: str


class RuleStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, name: str | None = None) -> list[StoredRule]:
        now, found = await self._database.run("read_rules", names=None if name is None else [name])
        rules = []
        for stored_name, flat, fired in sorted(found):
            fields = {key.decode(): value.decode() for key, value in zip(flat[::2], flat[1::2], strict=True)}
            rules.append(StoredRule(stored_name.decode(), fields, fired, to_time(now)))
        return rules

    async def apply(
        self,
        specs: Sequence[RuleSpec],
        by: str,
        *,
        prune: bool = False,
        dry_run: bool = False,
        expected: str | None = None,
    ) -> RuleChanges | None:
        """None if a rule is not stored as `expected`: its JSON, or empty for one that shouldn't exist yet."""
        rules = [{"name": spec.name, "spec": _json(spec), "note": _note(spec)} for spec in specs]
        reply = await self._database.run(
            "apply_rules",
            rules=rules,
            by=by,
            prune=prune,
            dry_run=dry_run,
            expected=expected,
            max_rules=MAX_RULES,
        )
        if reply == b"unexpected":
            return None
        if reply == b"too_many":
            raise FleetprofError(
                ErrorCode.TOO_LARGE,
                f"There can be at most {MAX_RULES} rules.",
                "Delete some, or widen their selectors.",
            )
        changes = RuleChanges()
        for name, what in sorted(reply):
            getattr(changes, what.decode()).append(name.decode())
        return changes

    async def delete(self, name: str, by: str) -> bool:
        return bool(
            await self._database.run("delete_rule", name=name, audit=audit_entry(by, "delete_rule", name))
        )

    async def note_checks(self, checks: Sequence[tuple[StoredRule, RuleState]]) -> None:
        noted = [
            {
                "name": rule.name,
                "spec": rule.fields["spec"],
                "check": state.model_dump_json(include={"matching", "reading", "problem"}),
            }
            for rule, state in checks
        ]
        await self._database.run("note_checks", checks=noted)

    async def claim(self, rule: StoredRule, subjects: Sequence[str]) -> Claim | None:
        """The right to fire, for the first subject that isn't resting. Raises if only the cap forbids it."""
        spec, id = rule.spec, uuid.uuid4().hex
        assert spec
        subject = await self._database.run(
            "claim_firing",
            name=rule.name,
            spec=rule.fields["spec"],
            claim=id,
            subjects=subjects,
            cooldown=spec.cooldown,
            max_per_hour=spec.max_per_hour,
            luck=random.random(),
            **spec.condition.model_dump(include={"every", "jitter"}),
        )
        if subject == b"capped":
            detail = f"Its condition holds, but it has reached its cap of {spec.max_per_hour} an hour."
            raise FleetprofError(ErrorCode.CAPPED, detail)
        return Claim(id, subject.decode()) if subject else None

    async def settle(self, rule: StoredRule, claim: Claim, firing: Firing | None) -> None:
        """Without a firing, the claim is given back."""
        fired = firing.model_dump_json() if firing else None
        await self._database.run("settle_firing", name=rule.name, claim=claim.id, firing=fired)


def _json(spec: RuleSpec) -> str:
    # Through a second reading, so that 30 and 30.0, or a default and its value, give the same text.
    settled = RuleSpec.model_validate_json(spec.model_dump_json())
    return json.dumps(settled.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))


def _note(spec: RuleSpec) -> str:
    return (
        f"{'' if spec.enabled else 'disabled: '}{spec.capture.kind} on {spec.condition}, of {spec.selector}"[
            :500
        ]
    )
