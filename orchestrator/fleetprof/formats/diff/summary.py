"""A diff as JSON."""

from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.json_bytes import json_bytes


def render(report: DiffReport) -> bytes:
    return json_bytes(report.diff.model_dump(mode="json"))
