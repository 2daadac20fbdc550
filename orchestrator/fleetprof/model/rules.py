"""Rules: captures that the service starts by itself. `RuleSpec` is also stored data."""

import math
from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fleetprof.common.amounts import format_seconds
from fleetprof.common.errors import Notice, Problem
from fleetprof.common.text import format_bytes
from fleetprof.model.alerts import AlertOutcome
from fleetprof.model.amount_fields import IN_PERCENT, Bytes, Seconds, Share
from fleetprof.model.base import LabelKey, Labels, Numeric, Request, RuleName, few_items
from fleetprof.model.destinations import Notify
from fleetprof.model.kinds import UNTIMED_KINDS
from fleetprof.model.options import CaptureOptions
from fleetprof.model.requests import Selector

MAX_RULES = 200
EVERY_PROCESS = Selector(nodes=["*"])
# In an alert's `map`: the label names a node.
NODE = "node"
_DAY = 86400
_COOLDOWN_SECONDS = 600.0
_MAX_PER_HOUR = 12
_OUR_TAGS = ("rule", "trigger")
_MAX_TAGS = 30
_Sample = Annotated[
    Annotated[int, Field(ge=1, le=2**31), Numeric] | None,
    Field(description="At most this many processes, spread across nodes."),
]


class CpuCondition(Request):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["cpu"]
    above_cores: Share = Field(gt=0, le=4096, description="1 is one busy core.")
    for_: Seconds = Field(30, ge=0, le=_DAY, alias="for", description="How long it must stay above.")

    def __str__(self) -> str:
        held = f" for {format_seconds(self.for_)}" if self.for_ else ""
        return f"CPU above {self.above_cores:g} {'core' if self.above_cores == 1 else 'cores'}{held}"


class RssGrowthCondition(Request):
    type: Literal["rss_growth"]
    by_bytes: Bytes = Field(ge=10**6, le=2**50)
    within: Seconds = Field(600, ge=1, le=7 * _DAY)
    warm_up: Seconds = Field(
        0, ge=0, le=_DAY, description="Growth in a process's first seconds doesn't count."
    )

    def __str__(self) -> str:
        after = f", after the first {format_seconds(self.warm_up)}" if self.warm_up else ""
        return f"RSS up by {format_bytes(self.by_bytes)} within {format_seconds(self.within)}{after}"


class MemoryLimitCondition(Request):
    type: Literal["memory_limit"]
    above_share: Annotated[Share, IN_PERCENT] = Field(0.9, gt=0, le=1, description="Of the cgroup's limit.")

    def __str__(self) -> str:
        return f"memory above {self.above_share * 100:g}% of the cgroup's limit"


class IntervalCondition(Request):
    type: Literal["interval"]
    every: Seconds = Field(ge=1, le=366 * _DAY)
    jitter: Seconds = Field(0, ge=0, description="The longest random delay. Default: `every` / 10.")
    sample: _Sample = None

    @model_validator(mode="after")
    def _jitter_fits(self) -> Self:
        if "jitter" not in self.model_fields_set:
            self.jitter = self.default_jitter
        if self.jitter > self.every:
            raise ValueError("`jitter` can't be longer than `every`")
        return self

    @property
    def default_jitter(self) -> float:
        return self.every / 10

    @property
    def default_max_per_hour(self) -> int:
        return math.ceil(3600 / self.every) + 1

    def __str__(self) -> str:
        late = f", up to {format_seconds(self.jitter)} late" if self.jitter else ""
        return f"every {format_seconds(self.every)}{late}"


class StallCondition(Request):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["stall"]
    for_: Seconds = Field(60, ge=1, le=_DAY, alias="for", description="How long a thread must stay.")

    def __str__(self) -> str:
        return f"a thread stalled for {format_seconds(self.for_)}"


class AlertCondition(Request):
    type: Literal["alert"]
    labels: Labels = Field({}, description="The labels that an alert must have. The values are globs.")
    map: Annotated[dict[LabelKey, LabelKey], few_items(32)] | None = Field(
        None,
        description="From an alert's label to a process's label, or to `node`. "
        "Default: `pod` and `namespace`, or else `node`, or else `instance`.",
    )
    sample: _Sample = None

    def __str__(self) -> str:
        labels = ", ".join(f"{key}={value}" for key, value in self.labels.items())
        mapped = ", ".join(f"{key} to {target}" for key, target in (self.map or {}).items())
        return (f"an alert with {labels}" if labels else "any alert") + (
            f", mapping {mapped}" if mapped else ""
        )


Condition = (
    CpuCondition
    | RssGrowthCondition
    | MemoryLimitCondition
    | IntervalCondition
    | StallCondition
    | AlertCondition
)
CONDITIONS: dict[str, type[BaseModel]] = {
    get_args(model.model_fields["type"].annotation)[0]: model for model in get_args(Condition)
}


class RuleCapture(CaptureOptions):
    @model_validator(mode="after")
    def _leaves_room_for_our_tags(self) -> Self:
        if len(self.tags) > _MAX_TAGS or any(tag in self.tags for tag in _OUR_TAGS):
            raise ValueError(
                f"give at most {_MAX_TAGS} `tags`, and not `rule` or `trigger`, which the rule sets"
            )
        if self.since or self.until:
            raise ValueError("a rule fires at any time, so give `last` in place of `since` and `until`")
        return self


class RuleSpec(Request):
    name: RuleName
    enabled: bool = True
    selector: Selector = Field(description="An `alert` rule may leave it out.")
    condition: Annotated[Condition, Field(discriminator="type")]
    capture: RuleCapture = Field(default_factory=RuleCapture)
    cooldown: Seconds = Field(
        _COOLDOWN_SECONDS, ge=0, le=366 * _DAY, description="For each process. An interval's default is 0."
    )
    keep: Annotated[int, Numeric] = Field(10, ge=1, le=10_000, description="How many captures to keep.")
    max_per_hour: Annotated[int, Numeric] = Field(
        _MAX_PER_HOUR, ge=1, le=4000, description="For an interval, the default allows every firing."
    )
    notify: Notify

    @model_validator(mode="before")
    @classmethod
    def _an_alert_names_its_processes(cls, given: object) -> object:
        if not isinstance(given, dict) or not isinstance(condition := given.get("condition"), dict):
            return given
        return (
            {"selector": EVERY_PROCESS.model_dump(), **given} if condition.get("type") == "alert" else given
        )

    @model_validator(mode="after")
    def _a_stall_takes_a_dump(self) -> Self:
        if isinstance(self.condition, StallCondition) and "capture" not in self.model_fields_set:
            self.capture = RuleCapture(kind="stacks", repeat=3)
        return self

    @model_validator(mode="after")
    def _fits_its_interval(self) -> Self:
        if isinstance(self.condition, IntervalCondition):
            every, capture = self.condition.every, self.capture
            if capture.kind not in UNTIMED_KINDS and not capture.looks_back and capture.duration > every:
                raise ValueError(
                    f"the capture's `duration`, {capture.duration:g} s, is longer than `every`, {every:g} s"
                )
            if "cooldown" not in self.model_fields_set:
                self.cooldown = 0.0
            if "max_per_hour" not in self.model_fields_set:
                self.max_per_hour = self.condition.default_max_per_hour
        return self

    @property
    def derived(self) -> list[str]:
        if not isinstance(interval := self.condition, IntervalCondition):
            return []
        follows = {
            "condition.jitter": interval.jitter == interval.default_jitter,
            "max_per_hour": self.max_per_hour == interval.default_max_per_hour,
        }
        return [name for name, is_default in follows.items() if is_default]


class RuleSet(Request):
    rules: Annotated[list[RuleSpec], Field(max_length=MAX_RULES, fail_fast=True)]
    prune: bool = Field(False, description="Delete the rules that aren't among these.")
    dry_run: bool = Field(False, description="Answer with what would change, and change nothing.")

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for name, count in Counter(rule.name for rule in self.rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named {name}")
        return self


class RuleSwitch(Request):
    enabled: bool


class RuleChanges(BaseModel):
    """The first four lists hold names of rules."""

    created: list[str] = []
    updated: list[str] = []
    unchanged: list[str] = []
    deleted: list[str] = []
    # The rules whose captures some node will refuse.
    warnings: list[Notice] = []


class Firing(BaseModel):
    """An interval, an alert, and a stall among ranks start a batch. The others start a single profile."""

    time: datetime
    profiling_id: str | None = None
    batch_id: str | None = None
    node_id: str | None = None
    pid: int | None = None
    reading: float | None = None
    detail: str = ""


class RuleState(BaseModel):
    checked_at: datetime | None = None
    # How many processes the selector matched at the last check.
    matching: int | None = None
    # The highest reading among them, in the unit of the condition's threshold.
    reading: float | None = None
    fired_last_hour: int = 0
    next_at: datetime | None = None
    last_firing: Firing | None = None
    # The capture of `last_firing` has expired or been deleted.
    last_capture_gone: bool = False
    last_alert: AlertOutcome | None = None
    # Why it can't fire, or why its last capture failed.
    problem: Problem | None = None


class Rule(BaseModel):
    """A rule as it is shown. Its parts are plain mappings, so that those of newer versions still parse."""

    name: str
    enabled: bool
    selector: dict[str, Any]
    condition: dict[str, Any]
    capture: dict[str, Any]
    cooldown: float
    keep: int
    max_per_hour: int
    notify: list[str] = []
    # The fields whose values follow from `every`. Leave them out when you change it.
    derived: list[str] = []
    # The condition in words.
    description: str
    updated_at: datetime
    updated_by: str
    # Hidden from tokens that are limited to labels, since it can name any node.
    state: RuleState | None = None
