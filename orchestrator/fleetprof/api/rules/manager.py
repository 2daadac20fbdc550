"""Lists, creates, changes and deletes rules on behalf of a caller."""

import json
from collections.abc import Sequence
from dataclasses import replace

from fleetprof.api.auth.callers import Caller
from fleetprof.api.fleet.refusals import rule_refusal
from fleetprof.api.named import NamedManager
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.rules import Rule, RuleChanges, RuleSet, RuleSpec
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.named import UNREADABLE
from fleetprof.store.nodes import KnownNode, Nodes
from fleetprof.store.records import Records
from fleetprof.store.rules import RuleStore, StoredRule
from fleetprof.store.stored_record import StoredRecord


class RuleManager(NamedManager[RuleSpec, Rule]):
    _store: RuleStore
    _health_code = HealthCode.RULE_FAILING
    # An ended process and a reached cap are normal, and health already reports that captures are off.
    _harmless = (
        ErrorCode.NO_SUCH_PROCESS,
        ErrorCode.TARGET_CHANGED,
        ErrorCode.NO_MATCH,
        ErrorCode.CAPPED,
        ErrorCode.CAPTURES_DISABLED,
    )

    def __init__(
        self,
        settings: ApiSettings,
        store: RuleStore,
        records: Records,
        nodes: Nodes,
        destinations: DestinationStore,
    ) -> None:
        self._settings, self._store, self._records = settings, store, records
        self._nodes, self._destinations = nodes, destinations

    async def visible(self, caller: Caller, name: str | None = None) -> list[Rule]:
        shown = []
        rules = await self._store.read(name)
        nodes = await self._nodes.all() if rules else []
        for stored in rules:
            rule = await self._as_shown(stored, nodes)
            if caller.may_see_selector(rule.selector) and caller.allows_kind(rule.capture["kind"]):
                rule.selector = caller.shown_selector(rule.selector)
                shown.append(rule.model_copy(update={"state": None}) if caller.token.labels else rule)
        return shown

    async def apply(self, caller: Caller, wanted: RuleSet) -> RuleChanges:
        await self._check(wanted.rules)
        changes = await self._store.apply(wanted, caller.name)
        nodes = await self._nodes.all()
        for spec in wanted.rules:
            if spec.enabled and (refusal := rule_refusal(spec, nodes)):
                detail = f"Rule {spec.name}: {refusal.detail} {refusal.remedy}"
                changes.warnings.append(Notice(code=refusal.code, detail=detail))
        return changes

    async def put(self, caller: Caller, spec: RuleSpec, *, site: str, replace: bool) -> Rule:
        await self._check([spec])
        await self._store.put(spec, caller.name, replace=replace)
        return await self.named(caller, spec.name)

    async def switch(self, caller: Caller, name: str, enabled: bool) -> Rule:
        while found := await self._store.read(name):
            if found[0].spec is None:
                raise FleetprofError(**vars(UNREADABLE))
            changed = found[0].spec.model_copy(update={"enabled": enabled})
            if await self._store.swap(found[0], changed, caller.name):
                break
        return await self.named(caller, name)

    async def _checked_by_health(self, caller: Caller) -> list[Rule]:
        return [rule for rule in await self.visible(caller) if rule.enabled]

    async def _check(self, specs: Sequence[RuleSpec]) -> None:
        """Checked when a rule is applied, so that it doesn't fail only when it fires."""
        for spec in specs:
            self._settings.check_limits(vars(spec.capture), f"Rule {spec.name}: `capture.{{}}`")
            await self._destinations.require(spec.notify, f"Rule {spec.name}: ")

    async def _as_shown(self, stored: StoredRule, nodes: Sequence[KnownNode]) -> Rule:
        state, fields = stored.state, json.loads(stored.spec_json)
        if firing := state.last_firing:
            record = await self._records.get(firing.profiling_id or firing.batch_id or "")
            state.last_capture_gone = record is None
            if record and stored.spec and firing.time > stored.updated:
                state.problem = _failure_of(record) or state.problem
        if stored.spec is None:
            state.problem = UNREADABLE
        elif not state.problem:
            state.problem = rule_refusal(stored.spec, nodes, by_all=True)
        return Rule(
            **fields,
            description=str(stored.spec.condition if stored.spec else fields["condition"]["type"]),
            derived=stored.spec.derived if stored.spec else [],
            updated_at=stored.updated,
            updated_by=stored.by,
            state=state,
        )


def _failure_of(record: StoredRecord) -> Problem | None:
    error = record.error if record.status == "failed" else None
    return error and replace(error, detail=f"Its last capture failed. {error.detail}")
