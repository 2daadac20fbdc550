"""Which memray a target gets, and what is said about a result."""

import ast
import json
import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.model.options import CaptureOptions
from fleetprof_workers.agent.kinds.memory import builds, safety
from fleetprof_workers.agent.kinds.memory.capture import explain_growth
from fleetprof_workers.agent.kinds.memory.results import Reading
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.settings import AgentSettings
from support.processes import script

MIB = 2**20


@pytest.mark.parametrize(
    ("python", "mapped", "code", "words"),
    [
        ("3.8.18", "/usr/bin/python3.8", "memray_unavailable", "3.9 or later"),
        ("3.12.1", "/lib/ld-musl-x86_64.so.1", "memray_unavailable", "musl"),
        ("3.14.0", "/usr/lib/libpython3.14t.so.1.0", "target_unsafe", "free-threaded"),
        ("3.14.0", "/usr/bin/python3.14t", "target_unsafe", "free-threaded"),
        ("3.99.0", "/usr/bin/python3.99", "memray_unavailable", "fleetprof-prepare-memray 3.99 --memray-dir"),
    ],
)
def test_a_target_that_no_build_suits_is_told_why(monkeypatch, tmp_path, python, mapped, code, words):
    monkeypatch.setattr(procfs, "maps", lambda pid: f"1000-2000 r-xp 00000000 00:01 2 {mapped}\n")
    settings = AgentSettings(url="http://api", token="t", memray_dir=tmp_path)
    with pytest.raises(FleetprofError) as refusal:
        builds.locate(settings, Target(0, 0, 0, ["python"], None, python))
    assert refusal.value.code == code
    assert words in str(refusal.value)


@pytest.mark.parametrize("name", ["importer.py", "tracer.py"])
def test_the_code_sent_to_targets_suits_the_oldest_python(name):
    source = Path(builds.__file__).with_name("injected").joinpath(name).read_text()
    assert ast.parse(source, feature_version=builds.OLDEST_PYTHON).body


def test_without_gdb_it_says_so():
    with pytest.raises(FleetprofError, match=r"tool_missing.*install gdb"):
        safety.find_gdb(AgentSettings(url="http://api", token="t", gdb="no-such-gdb"))


def test_the_copy_that_targets_get_cannot_be_changed():
    with (
        pytest.raises(PermissionError),
        open(f"/proc/self/fd/{builds.injector()}", "r+b", buffering=0) as file,
    ):
        file.write(b"x")


@pytest.mark.parametrize(
    ("argument", "words"), [("3.8", "oldest is 3.9"), ("../3.12", "not a Python version")]
)
def test_prepare_refuses_what_it_cannot_fetch(argument, words):
    done = subprocess.run([script(builds.PREPARE), argument], capture_output=True, text=True)
    assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("growth", "traced", "objects", "python_allocators", "words"),
    [
        (50 * MIB, 48 * MIB, 0, False, None),
        (MIB, 0, 0, False, None),
        (-50 * MIB, 0, 0, False, None),
        (50 * MIB, MIB, 0, False, "trace_python_allocators"),
        (50 * MIB, 50 * MIB, 10**6, False, "trace_python_allocators"),
        (50 * MIB, 50 * MIB, 10**6, True, None),
        (50 * MIB, MIB, 0, True, "reserved before tracing began"),
    ],
)
def test_growth_is_explained_only_where_the_profile_may_mislead(
    growth, traced, objects, python_allocators, words
):
    options = CaptureOptions(kind="memory", trace_python_allocators=python_allocators)
    said = explain_growth(options, growth, traced, objects)
    assert said is None if words is None else words in said
    assert not (python_allocators and said and "trace_python_allocators" in said)


@pytest.mark.parametrize("stack", [[[1], 1, 1], [[-1], 1, 1], [[0], 1, -5], [[0], 1, 10**400]])
def test_a_readers_nonsense_is_refused(stack):
    output = {"frames": [["f", "a.py", 1]], "peak_bytes": 0, "native": False, "missing": []}
    assert Reading.model_validate_json(json.dumps({**output, "stacks": [[[0], 1, 1]]}))
    with pytest.raises(ValidationError):
        Reading.model_validate_json(json.dumps({**output, "stacks": [stack]}))
