"""The summary as JSON."""

from fleetprof.formats.report import Report
from fleetprof.formats.shared.json_bytes import json_bytes


def render(report: Report) -> bytes:
    return json_bytes(report.summary.model_dump(mode="json"))
