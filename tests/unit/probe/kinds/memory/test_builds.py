"""Choosing and preparing the memray for a target."""

import ast
from pathlib import Path

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.kinds.memory import builds, prepare, safety
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.interpreter import is_free_threaded
from fleetprof_workers.probe.process.target import TargetProcess
from support.pythons import ALL, python_of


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
def test_the_error_says_why_no_build_suits_the_target(monkeypatch, tmp_path, python, mapped, code, words):
    monkeypatch.setattr(procfs, "maps", lambda pid: f"1000-2000 r-xp 00000000 00:01 2 {mapped}\n")
    settings = AgentSettings(url="http://api", token="t", memray_dir=tmp_path)
    with pytest.raises(FleetprofError) as refusal:
        builds.locate(settings, TargetProcess(0, 0, 0, ["python"], None, python))
    assert refusal.value.code == code
    assert words in str(refusal.value)


@pytest.mark.parametrize("name", ["importer.py", "tracer.py"])
def test_the_code_sent_to_targets_suits_the_oldest_python(name):
    source = Path(builds.__file__).with_name("injected").joinpath(name).read_text()
    assert ast.parse(source, feature_version=builds.OLDEST_PYTHON).body


def test_a_missing_gdb_is_reported():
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
def test_prepare_refuses_what_it_cannot_fetch(monkeypatch, capsys, argument, words):
    monkeypatch.setattr("sys.argv", [builds.PREPARE, argument])
    with pytest.raises(SystemExit) as exited:
        prepare.main()
    assert (exited.value.code, words in capsys.readouterr().err) == (2, True)


def test_prepare_and_the_agent_use_the_data_folder_and_cover_every_python(monkeypatch, tmp_path):
    asked = {}
    monkeypatch.setenv("FLEETPROF_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("sys.argv", [builds.PREPARE])
    monkeypatch.setattr(prepare, "prepare", asked.setdefault)
    prepare.main()

    assert list(asked) == [version for version in ALL[ALL.index("3.9") :] if not version.endswith("t")]
    assert {*asked.values(), AgentSettings(url="http://api", token="t").memray_dir} == {tmp_path / "memray"}


@pytest.mark.parametrize(("version", "suffix"), [("3.14", ""), ("3.14t", "t")])
def test_a_free_threaded_build_is_known_whatever_its_name(processes, version, suffix):
    # conda-forge's `python3` is a file named python3.14 in both builds.
    pid = processes.target("sleeper", python=python_of(version).with_name("python3")).pid
    target = checks.identify(pid)

    assert target.python_build == f"3.14{suffix}"
    assert is_free_threaded(pid) == bool(suffix)
