"""Stores each alert for the rules that match it, before its sender gets an answer."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from fleetprof.api.alerts.mapping import describe, used_labels
from fleetprof.api.auth.callers import Caller
from fleetprof.api.health.problems import warning
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.common.text import shorten, well_formed
from fleetprof.model.alerts import Alert, AlertReceipt
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.health import HealthProblem
from fleetprof.model.rules import AlertCondition, RuleSpec
from fleetprof.store.alerts import AlertStore, StoredAlert
from fleetprof.store.rules import MISSED_ALERT_SECONDS, RuleStore

# An alert that matches several rules counts as the first of these that any of them gave.
_OUTCOMES = ("accepted", "repeated", "capped")
_LABELS_KEPT = 80


class AlertIntake:
    def __init__(self, rules: RuleStore, store: AlertStore) -> None:
        self._rules, self._store = rules, store

    async def take(self, caller: Caller, alerts: Sequence[Alert]) -> AlertReceipt:
        try:
            return await self._take(caller, alerts)
        except FleetprofError as error:
            if error.code != ErrorCode.OVERLOADED:
                raise
            # Alertmanager retries after a 503, and not after a 429.
            raise FleetprofError(ErrorCode.STORE_UNAVAILABLE, error.detail, error.remedy) from error

    async def _take(self, caller: Caller, alerts: Sequence[Alert]) -> AlertReceipt:
        by_key = await asyncio.to_thread(lambda: {_key_of(alert): alert for alert in alerts})
        outcomes = {key: set[str]() for key, alert in by_key.items() if alert.status == "firing"}
        names, rules = [], await self._alert_rules()
        for spec, condition in rules:
            if spec.enabled and _may_fire(caller, spec):
                firing, resolved = await asyncio.to_thread(_matching, condition, by_key)
                queued = await self._store.queue(spec.name, firing, resolved)
                for alert, outcome in zip(firing, queued, strict=True):
                    outcomes[alert.key].add(outcome)
                if firing:
                    names.append(spec.name)
        if unmatched := [key for key, found in outcomes.items() if not found]:
            # Keep one alert of each name, so that a storm of one alert doesn't evict the others.
            by_name = {by_key[key].labels.get("alertname"): by_key[key].labels for key in unmatched}
            await self._store.note_unmatched(list(map(_shortened, by_name.values())))
        counts = Counter(min(found, key=_OUTCOMES.index, default="unmatched") for found in outcomes.values())
        return AlertReceipt(**counts, resolved=len(by_key) - len(outcomes), rules=names)

    async def problems(self, caller: Caller) -> list[HealthProblem]:
        """Alerts that still match no rule. A rule that is switched off counts as a match."""
        if caller.token.labels or not (noted := await self._store.unmatched(MISSED_ALERT_SECONDS)):
            return []
        wanted = [condition.labels for _, condition in await self._alert_rules()]
        unmatched = [labels for labels in noted if not any(has_labels(labels, each) for each in wanted)]
        if not unmatched:
            return []
        others = sorted(
            {labels.get("alertname", "") for labels in unmatched} - {unmatched[0].get("alertname", "")}
        )
        detail = f"The alert {describe(unmatched[0])} matched no rule."
        if others:
            detail += f" Nor did {describe({'alertname': ', '.join(others)})}."
        remedy = "Add a rule with the condition `alert`, or stop routing that alert here."
        return [warning(HealthCode.ALERT_UNMATCHED, detail, remedy)]

    async def _alert_rules(self) -> list[tuple[RuleSpec, AlertCondition]]:
        specs = filter(None, (rule.spec for rule in await self._rules.read()))
        return [(spec, spec.condition) for spec in specs if isinstance(spec.condition, AlertCondition)]


def _may_fire(caller: Caller, spec: RuleSpec) -> bool:
    """A limited token fires only the rules that it can see."""
    return caller.allows_kind(spec.capture.kind) and caller.may_see_selector(spec.selector.model_dump())


def _key_of(alert: Alert) -> str:
    identity = [alert.fingerprint or sorted(alert.labels.items()), alert.starts_at.timestamp()]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def _matching(condition: AlertCondition, alerts: Mapping[str, Alert]) -> tuple[list[StoredAlert], list[str]]:
    """The firing alerts, and the keys of the resolved ones."""
    matching = {key: alert for key, alert in alerts.items() if has_labels(alert.labels, condition.labels)}
    firing = [
        StoredAlert(key=key, starts_at=one.starts_at, labels=_shortened(used_labels(condition, one.labels)))
        for key, one in matching.items()
        if one.status == "firing"
    ]
    return firing, [key for key, alert in matching.items() if alert.status == "resolved"]


def _shortened(labels: Mapping[str, str]) -> dict[str, str]:
    kept = islice(sorted(labels.items(), key=lambda pair: pair[0] != "alertname"), _LABELS_KEPT)
    return {well_formed(shorten(key, 128)): well_formed(shorten(value, 256)) for key, value in kept}
