"""Speedscope's JSON: one sampled profile for each thread. The agent imports this, so it stays light."""

from functools import cache

from fleetprof._version import __version__
from fleetprof.formats.json_bytes import json_bytes
from fleetprof.formats.report import Report
from fleetprof.formats.wording import process_name, thread_name
from fleetprof.profile.model import Run

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_UNITS = {"seconds": "seconds", "bytes": "bytes", "threads": "none"}


def render(report: Report) -> bytes:
    profile = report.profile
    # A narrowed profile still lists the frames it left out, so only those in use are numbered.
    frame_numbers: dict[int, int] = {}

    @cache
    def numbered(stack: int) -> list[int]:
        return [frame_numbers.setdefault(frame, len(frame_numbers)) for frame in profile.stacks[stack]]

    def sampled(name: str, runs: list[Run]) -> dict[str, object]:
        return {
            "type": "sampled",
            "name": name,
            "unit": _UNITS[profile.unit],
            "startValue": 0,
            "endValue": sum(run.weight for run in runs),
            "samples": [numbered(run.stack) for run in runs],
            "weights": [run.weight for run in runs],
        }

    threads = [(process, thread) for process, thread in profile.threads() if thread.runs]
    profiles = [
        sampled(f"{thread_name(t.name, t.thread_id)}, {process_name(p.node_id, p.pid)}", t.runs)
        for p, t in threads
    ]
    totals = [sum(run.weight for run in thread.runs) for _, thread in threads]
    frames = [profile.frames[index] for index in frame_numbers]
    return json_bytes(
        {
            "$schema": _SCHEMA,
            "name": report.title,
            "exporter": f"fleetprof@{__version__}",
            "activeProfileIndex": totals.index(max(totals)) if totals else 0,
            "shared": {"frames": [{"name": f.function, "file": f.file, "line": f.line} for f in frames]},
            # `activeProfileIndex` has to point at something.
            "profiles": profiles or [sampled("no samples", [])],
        }
    )
