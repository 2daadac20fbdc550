"""Converts the report of an API, a worker or an agent to the `Part` that callers see."""

from datetime import datetime, timedelta

from fleetprof.api.auth.callers import Caller
from fleetprof.model.health import Part, Statistics, Vitals
from fleetprof.store.health import PartReport
from fleetprof.store.nodes import KnownNode

_SERIES = ("loop_duration", "queue_wait", "heartbeat_delay", "event_loop_delay")


def reported_part(report: PartReport, caller: Caller) -> Part:
    part = _part(report.type, report.id, report.status, report.seen_at, report.vitals, report.seen_at)
    part.stopped_by = report.stopped_by
    # The host of an API or a worker may be a node that a limited token must not see.
    return part.model_copy(update={"host": "", "pid": None}) if caller.token.labels else part


def agent_part(node: KnownNode, report: PartReport | None, *, brief: bool = False) -> Part:
    """With `brief`, only the event-loop delay is computed."""
    vitals, as_of = (report.vitals, report.seen_at) if report else (Vitals(), node.seen_at)
    if brief:
        vitals = Vitals(event_loop_delay=vitals.event_loop_delay)
    part = _part("agent", node.node_id, node.status, node.seen_at, vitals, as_of)
    part.protocol = node.registration.protocol
    return part


def _part(type: str, id: str, status: str, seen_at: datetime, vitals: Vitals, as_of: datetime) -> Part:
    def ago(seconds: float | None) -> datetime | None:
        return None if seconds is None else as_of - timedelta(seconds=seconds)

    fields = {**vars(vitals), **{name: Statistics.of(getattr(vitals, name)) for name in _SERIES}}
    fields["phases"] = {name: Statistics.of(readings) for name, readings in vitals.phases.items()}
    return Part(
        **fields,
        type=type,
        id=id,
        status=status,
        last_seen_at=seen_at,
        started_at=ago(vitals.uptime),
        last_loop_at=ago(vitals.since_last_loop),
    )
