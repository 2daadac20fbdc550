"""The alerts that wait for their rules, and those that matched none."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from fleetprof.model.alerts import AlertOutcome
from fleetprof.store import keys
from fleetprof.store.connection import Repository
from fleetprof.store.records import SLICE
from fleetprof.store.rules import MissedAlert, StoredRule
from fleetprof.store.stored_record import as_dict, to_time

# For each rule.
MAX_WAITING = 1000
_UNMATCHED_KEPT = 20


class StoredAlert(BaseModel):
    # Equal for the repeats of one alert.
    key: str
    starts_at: datetime
    # Only those that its rule uses.
    labels: dict[str, str]


class WaitingAlert(NamedTuple):
    alert: StoredAlert
    received_at: datetime


class AlertStore(Repository):
    async def queue(self, rule: str, firing: Sequence[StoredAlert], resolved: Sequence[str]) -> list[str]:
        """Returns `accepted`, `repeated` or `capped` for each firing alert."""
        outcomes: list[bytes] = []
        for at in range(0, max(len(firing), len(resolved)), SLICE):
            outcomes += await self._database.run(
                "queue_alerts",
                name=rule,
                firing=[{"key": one.key, "json": one.model_dump_json()} for one in firing[at : at + SLICE]],
                resolved=resolved[at : at + SLICE],
                max_waiting=MAX_WAITING,
            )
        return [outcome.decode() for outcome in outcomes]

    async def waiting(self, rule: StoredRule) -> list[WaitingAlert]:
        """The oldest first."""
        entries = as_dict(await self._database.command("HGETALL", keys.RULE_ALERTS + rule.name)).values()
        found = [
            WaitingAlert(StoredAlert.model_validate_json(entry["alert"]), to_time(entry["received"]))
            for entry in map(json.loads, entries)
        ]
        return sorted(found, key=lambda waiting: (waiting.received_at, waiting.alert.starts_at))

    async def settle(
        self,
        rule: StoredRule,
        alerts: Sequence[str],
        last: AlertOutcome,
        missed: MissedAlert | None,
        *,
        clears_missed: bool,
    ) -> None:
        """`clears_missed` says that an alert like the rule's earlier missed one has now been captured."""
        await self._database.run(
            "settle_alerts",
            name=rule.name,
            spec=rule.spec_json,
            alerts=alerts,
            last=last.model_dump_json(),
            missed=missed and missed.model_dump_json(),
            clears_missed=clears_missed,
        )

    async def note_unmatched(self, each_labels: Sequence[dict[str, str]]) -> None:
        alerts = [json.dumps(labels, sort_keys=True) for labels in each_labels[:_UNMATCHED_KEPT]]
        await self._database.run("note_unmatched_alerts", alerts=alerts, keep=_UNMATCHED_KEPT)

    async def unmatched(self, seconds: float) -> list[dict[str, str]]:
        """The labels of those that came lately, the newest first."""
        return list(map(json.loads, await self._database.run("unmatched_alerts", seconds=seconds)))
