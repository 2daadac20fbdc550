"""The summary as JSON."""

from fleetprof.formats.json_bytes import json_bytes
from fleetprof.formats.report import Report


def render(report: Report) -> bytes:
    return json_bytes(report.summary.model_dump(mode="json"))
