"""Alerts from Alertmanager or Grafana, which start the captures of `alert` rules."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from fleetprof.model.base import few_items

MAX_ALERTS = 10_000
# With its annotations and links, an alert takes about 1 KB from Alertmanager, and 2 KB from Grafana.
MAX_ALERTS_BYTES = 32 * 2**20


class Alert(BaseModel):
    """Senders add fields of their own, which are ignored."""

    status: Literal["firing", "resolved"] = "firing"
    labels: Annotated[dict[str, str], few_items(256)]
    starts_at: AwareDatetime = Field(alias="startsAt")
    fingerprint: str = Field("", description="Default: the labels identify the alert.")


class AlertGroup(BaseModel):
    """The body of Alertmanager's webhook, which Grafana also sends."""

    alerts: Annotated[list[Alert], Field(max_length=MAX_ALERTS, fail_fast=True)]


class AlertReceipt(BaseModel):
    """The numbers count alerts."""

    accepted: int = Field(0, description="New to at least one rule, which will now look for processes.")
    repeated: int = Field(0, description="Already captured, or waiting to be.")
    resolved: int = 0
    unmatched: int = Field(0, description="No enabled rule has their labels.")
    capped: int = Field(0, description="Too many alerts are waiting for their rules.")
    rules: list[str] = Field([], description="The enabled rules that matched a firing alert.")


class AlertOutcome(BaseModel):
    """What a rule did about an alert."""

    time: datetime
    # Its name and labels, in words.
    alert: str
    # `captured`, `cooldown`, or the code of an error.
    outcome: str
    detail: str
