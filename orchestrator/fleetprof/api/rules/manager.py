"""The rules as callers see and change them."""

import json
from collections.abc import Sequence

from fleetprof.api.auth.callers import Caller
from fleetprof.api.health.problems import warning
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.health import HealthProblem
from fleetprof.model.rules import Firing, Rule, RuleChanges, RuleSet, RuleSpec
from fleetprof.store.records import Records
from fleetprof.store.rules import RuleStore, StoredRule
from fleetprof.store.stored_record import to_time

# Not for health: a process that ended first, a cap that does its job, a switch that it names anyway.
_HARMLESS = (
    ErrorCode.NO_SUCH_PROCESS,
    ErrorCode.TARGET_CHANGED,
    ErrorCode.NO_MATCH,
    ErrorCode.CAPPED,
    ErrorCode.CAPTURES_DISABLED,
)
_FROM_THE_FUTURE = Problem(
    code=ErrorCode.UNSUPPORTED_DATA,
    detail="A newer version of fleetprof wrote it, and this API doesn't run it.",
    remedy="Upgrade the API, or apply the rule again.",
)


class RuleBook:
    def __init__(self, settings: ApiSettings, store: RuleStore, records: Records) -> None:
        self._settings, self._store, self._records = settings, store, records

    async def visible(self, caller: Caller, name: str | None = None) -> list[Rule]:
        shown = []
        for stored in await self._store.read(name):
            rule = await self._as_shown(stored)
            if _may_see(caller, rule):
                shown.append(rule.model_copy(update={"state": None}) if caller.token.labels else rule)
        return shown

    async def named(self, caller: Caller, name: str) -> Rule:
        for rule in await self.visible(caller, name):
            return rule
        raise _no_such_rule(name)

    async def apply(self, caller: Caller, wanted: RuleSet) -> RuleChanges:
        self._check_limits(wanted.rules)
        changes = await self._store.apply(
            wanted.rules, caller.name, prune=wanted.prune, dry_run=wanted.dry_run
        )
        assert changes
        return changes

    async def create(self, caller: Caller, spec: RuleSpec) -> Rule:
        self._check_limits([spec])
        if not await self._store.apply([spec], caller.name, expected=""):
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"`name`: there is another rule named {spec.name} already.",
                "Choose another name, or replace it with PUT /rules.",
            )
        return await self.named(caller, spec.name)

    async def switch(self, caller: Caller, name: str, enabled: bool) -> Rule:
        while found := await self._store.read(name):
            if found[0].spec is None:
                raise FleetprofError(**_FROM_THE_FUTURE.model_dump())
            changed = found[0].spec.model_copy(update={"enabled": enabled})
            if await self._store.apply([changed], caller.name, expected=found[0].fields["spec"]):
                break
        return await self.named(caller, name)

    async def delete(self, caller: Caller, name: str) -> None:
        if not await self._store.delete(name, caller.name):
            raise _no_such_rule(name)

    async def problems(self, caller: Caller) -> list[HealthProblem]:
        return [
            warning(HealthCode.RULE_FAILING, f"Rule {rule.name}: {problem.detail}", problem.remedy)
            for rule in await self.visible(caller)
            if rule.enabled
            and rule.state
            and (problem := rule.state.problem)
            and problem.code not in _HARMLESS
        ]

    def _check_limits(self, specs: Sequence[RuleSpec]) -> None:
        """Now, rather than on the night that it fires."""
        limits = (("duration", self._settings.max_duration, "s"), ("rate", self._settings.max_rate, "Hz"))
        for spec in specs:
            for option, limit, unit in limits:
                if (getattr(spec.capture, option) or 0) > limit:
                    raise FleetprofError(
                        ErrorCode.INVALID_REQUEST,
                        f"Rule {spec.name}: `capture.{option}` should be at most {limit:g} {unit}.",
                        f"Ask for less, or have the operator raise --max-{option}.",
                    )

    async def _as_shown(self, stored: StoredRule) -> Rule:
        state, fields = stored.state, json.loads(stored.fields["spec"])
        updated_at = to_time(stored.fields["updated"])
        if stored.spec is None:
            state.problem = _FROM_THE_FUTURE
        elif state.last_firing and state.last_firing.time > updated_at:
            state.problem = await self._failure_of(state.last_firing) or state.problem
        return Rule(
            **fields,
            description=str(stored.spec.condition if stored.spec else fields["condition"]["type"]),
            updated_at=updated_at,
            updated_by=stored.fields["by"],
            state=state,
        )

    async def _failure_of(self, firing: Firing) -> Problem | None:
        record = await self._records.get(firing.profiling_id or firing.batch_id or "")
        if record is None or record.status != "failed":
            return None
        error = record.as_batch().error if record.type == "batch" else record.outcome.error
        return error and error.model_copy(update={"detail": f"Its last capture failed. {error.detail}"})


def _may_see(caller: Caller, rule: Rule) -> bool:
    """A token limited to labels sees only rules that select by those very labels, and name no node."""
    limits, selector = caller.token.labels, rule.selector
    within = not limits or (limits.items() <= selector["labels"].items() and not selector["nodes"])
    return within and caller.allows_kind(rule.capture["kind"])


def _no_such_rule(name: str) -> FleetprofError:
    return FleetprofError(ErrorCode.NOT_FOUND, f"No rule is named {name}.", "`fleetprof rules` lists them.")
