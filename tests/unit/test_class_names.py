"""A class name means one thing in the whole source, so that a search for it finds one definition."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_two_classes_have_one_name():
    files = defaultdict(list)
    for package in ("orchestrator/fleetprof", "workers/fleetprof_workers"):
        for path in (ROOT / package).rglob("*.py"):
            for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE):
                files[name].append(str(path.relative_to(ROOT)))
    assert "Recorder" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
