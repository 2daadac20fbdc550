"""Source text leaves the node only if the operator allows it, and only if it is the text that is running."""

import os
import shutil
import subprocess
import sys

import pytest

from fleetprof.profile.summary.lines import lines_by_name
from support.processes import TARGETS, Processes, read_line
from support.profiles import merge

LINE = "    return copy.deepcopy(rows)"


@pytest.fixture(scope="module")
def sources(agent, locals_agent, tmp_path_factory):
    """The source text that each capture holds of the application's file, and its lines of `serialize`."""
    folder, allowing = tmp_path_factory.mktemp("sources"), locals_agent
    names = ("kept.py", "edited.py", "replaced.py", "script.txt")
    for name in (*names, "other.py"):
        shutil.copy(TARGETS / "reports.py", folder / name)
    with Processes() as processes:
        started = {
            name: processes.start([sys.executable, folder / name], stdout=subprocess.PIPE) for name in names
        }
        assert {read_line(process) for process in started.values()} == {"ready"}
        # Neither change shows in the file's modification time.
        before = (folder / "edited.py").stat()
        (folder / "edited.py").write_text((TARGETS / "reports.py").read_text() + "# later\n")
        os.utime(folder / "edited.py", ns=(before.st_atime_ns, before.st_mtime_ns))
        (folder / "other.py").rename(folder / "replaced.py")
        calls = {name: allowing.begin("wall", process.pid, 0.2) for name, process in started.items()}
        captured = {name: allowing.collect(*call) for name, call in calls.items()}
        captured["not allowed"] = agent.capture("wall", started["kept.py"].pid, 0.1)
    assert all(each.share("serialize") for each in captured.values())
    texts = {
        name: {
            text
            for i, text in each.profile.source_lines.items()
            if str(folder) in each.profile.frames[i].file
        }
        for name, each in captured.items()
    }
    return texts, {
        name: lines_by_name(merge("wall", [c.profile]), "serialize")[0] for name, c in captured.items()
    }


def test_sampled_lines_have_their_text(sources):
    texts, listings = sources
    assert LINE in texts["kept.py"] and listings["kept.py"].source_missing is None
    assert not any(line.startswith("ROWS") for line in texts["kept.py"])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("not allowed", "without --allow-source"),
        ("edited.py", "has changed since"),
        ("replaced.py", "has changed since"),
        ("script.txt", "no .py file"),
    ],
)
def test_any_other_text_stays_on_the_node(sources, case, reason):
    texts, listings = sources
    assert texts[case] == set() and reason in listings[case].source_missing
