"""Targets that differ from the agent in Python version, user, namespaces or memray."""

import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import memray
import pytest

from fleetprof_workers.probe.kinds.memory.prepare import prepare
from support.ordinary import NOBODY, as_ordinary_user
from support.processes import require_program, require_root, script
from support.pythons import ALL, python_of
from support.tracing import capture_file_of, evaluate, start_leaker, wait_until_started, was_injected

# The oldest Python that memray supports, which is never the agent's own.
OLDEST = "3.9"
MEMRAY_PYTHONS = [
    pytest.param(version, marks=() if version == OLDEST else pytest.mark.long)
    for version in ALL[ALL.index(OLDEST) :]
    # A free-threaded Python is refused, because memray can deadlock it.
    if not version.endswith("t")
]
NEW_NAMESPACES = ["--pid", "--mount", "--net", "--fork", "--mount-proc", "--kill-child"]
# Brings the loopback interface up without the `ip` program.
LOOPBACK_UP = (
    "__import__('fcntl').ioctl(__import__('socket').socket(), 0x8914, b'lo'.ljust(16, bytes(1)) + "
    "(1).to_bytes(24, sys.byteorder)) and 0"
)


def assert_finds_the_leak(captured):
    assert captured.result, captured.error
    assert captured.summary.top[0].function == "leak"
    assert not captured.warnings


def inner_pid(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


@pytest.mark.parametrize("version", MEMRAY_PYTHONS)
@pytest.mark.long
def test_a_python_version_works_after_the_command_that_the_error_names(agent, processes, version):
    leaker = start_leaker(processes, "leak", python=python_of(version))
    # The agent's own version needs no command.
    if version != sysconfig.get_python_version():
        error = agent.capture("memory", leaker.pid).error
        assert error.code == "memray_unavailable"
        assert not was_injected(leaker.pid)

        program, *arguments = shlex.split(error.remedy.split("`")[1])
        assert (program, arguments[0]) == ("fleetprof-prepare-memray", version)
        done = subprocess.run([script(program), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert_finds_the_leak(agent.capture("memory", leaker.pid, 0.3, leaks=True))


@pytest.mark.long
def test_the_targets_own_memray_is_used_if_the_agent_has_no_build(agent, processes, memray_dir, tmp_path):
    prepare(OLDEST, memray_dir)
    subprocess.run([python_of(OLDEST), "-m", "venv", "--without-pip", tmp_path], check=True)
    # Moving the build installs it for the target, and takes it away from the agent.
    (build,) = memray_dir.glob(f"*/{OLDEST}")
    build.replace(tmp_path / f"lib/python{OLDEST}/site-packages")
    leaker = start_leaker(processes, "leak", python=tmp_path / "bin/python")
    assert_finds_the_leak(agent.capture("memory", leaker.pid, 0.3, leaks=True))


@pytest.mark.long
def test_another_memray_version_is_left_alone_and_refused_once_imported(agent, processes, tmp_path):
    venv.create(tmp_path, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    (site / "memray.py").write_text("__version__ = '1.10.0'\n")
    leaker = start_leaker(processes, "leak", python=tmp_path / "bin/python")
    assert_finds_the_leak(agent.capture("memory", leaker.pid, 0.2, leaks=True))

    assert evaluate(leaker, "__import__('memray').__version__") == "1.10.0"
    error = agent.capture("memory", leaker.pid).error
    assert (error.code, "memray 1.10.0" in error.detail) == ("memray_unavailable", True)


@pytest.mark.ci
def test_the_targets_own_tracker_is_left_running(agent, processes, tmp_path):
    leaker = start_leaker(processes, "idle")
    evaluate(
        leaker, f"kept.append(__import__('memray').Tracker({str(tmp_path / 'theirs.bin')!r}).__enter__())"
    )
    assert agent.capture("memory", leaker.pid).error.code == "target_unsafe"
    evaluate(leaker, "spike(), kept.pop().__exit__(None, None, None)")
    with memray.FileReader(tmp_path / "theirs.bin") as theirs:
        assert theirs.metadata.peak_memory >= 5_000_000
    assert agent.capture("memory", leaker.pid, 0.1).result


def test_another_user_in_its_own_namespaces_who_cannot_see_the_agents_files(agent, processes):
    require_root()
    site = shlex.quote(sysconfig.get_path("purelib"))
    hiding = ["sh", "-c", f'mount -t tmpfs -o ro none {site} && exec "$@"', "sh"]
    wrapper = start_leaker(processes, "leak", prefix=[require_program("unshare"), *NEW_NAMESPACES, *hiding])
    assert wrapper.ready == "1"
    evaluate(wrapper, LOOPBACK_UP)
    # Like a server, it imports what it needs and then drops root. Later imports may lack read permission.
    needed = "dataclasses", "datetime", "pathlib", "platform", "threading", "typing"
    evaluate(
        wrapper, f"[__import__(name) for name in {(*needed, '__future__', 'importlib.machinery')}] and None"
    )
    evaluate(wrapper, f"os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})")
    assert_finds_the_leak(agent.capture("memory", inner_pid(wrapper), 0.3, leaks=True))


@pytest.mark.ci
def test_a_container_with_no_loopback_gets_native_frames_from_its_own_files(agent, processes):
    require_root()
    wrapper = start_leaker(processes, "leak", prefix=[require_program("unshare"), *NEW_NAMESPACES])
    captured = agent.capture("memory", inner_pid(wrapper), 0.3, leaks=True, native=True)
    assert captured.result, captured.error
    assert "native_unavailable" not in captured.warnings
    assert "bytearray" in captured.summary.top[0].function.lower()


@pytest.mark.long
def test_an_ordinary_user_profiles_their_own_process(own_agent, processes):
    prefix = as_ordinary_user()
    leaker = start_leaker(processes, "leak", prefix=prefix)
    with own_agent(prefix=prefix) as agent:
        assert_finds_the_leak(agent.capture("memory", leaker.pid, 0.3, leaks=True))


@pytest.mark.parametrize(
    "lacking",
    [
        pytest.param("setuid", marks=pytest.mark.ci),
        *(pytest.param(name, marks=pytest.mark.long) for name in ("dac_override", "kill")),
    ],
)
def test_an_agent_that_lacks_a_capability_names_it(own_agent, processes, lacking):
    require_root()
    leaker = start_leaker(processes, "idle", prefix=as_ordinary_user())
    with own_agent(prefix=["setpriv", f"--bounding-set=-{lacking}"]) as agent:
        error = agent.capture("memory", leaker.pid).error
    assert (error.code, f"CAP_{lacking.upper()}" in error.remedy) == ("permission_denied", True)
    assert not was_injected(leaker.pid)


@pytest.mark.ci
def test_the_agent_waits_for_a_launcher_to_exec_python(agent, processes):
    launcher = start_leaker(processes, "leak", prefix=["sh", "-c", 'sleep 0.2; exec "$@"', "sh"], wait=False)
    assert_finds_the_leak(agent.capture("memory", launcher.pid, 0.3, leaks=True))


def test_memrays_pages_quote_no_source_and_escape_names(agent, processes, tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("TOKEN = 'only-for-root'\n")
    hostile = "</script><script>alert(1)</script>.py"
    leaker = start_leaker(processes, "idle", "<img src=x onerror=alert(2)>")
    profiling_id, call = agent.begin("memory", leaker.pid, 60, leaks=True)
    wait_until_started(leaker)
    for name in (str(secret), hostile):
        evaluate(leaker, f"exec(compile('kept.append(bytearray(10**6))', {name!r}, 'exec'))")
    agent.cancel(profiling_id)
    captured = agent.collect(profiling_id, call)
    assert {str(secret), hostile} <= {frame.file for frame in captured.profile.frames}
    for name in ("memray-flamegraph", "memray-table"):
        page = captured.result.attachment(name)
        assert b"secret.py" in page
        for text in (b"only-for-root", b"<script>alert(1)", b"<img src=x"):
            assert text not in page


def test_a_damaged_capture_fails_cleanly(agent, processes):
    leaker = start_leaker(processes, "idle")
    begun = agent.begin("memory", leaker.pid, 60)
    wait_until_started(leaker)
    evaluate(leaker, "leak()")
    with capture_file_of(leaker.pid).open("r+b") as opened:
        opened.write(b"not a capture")
    leaker.kill()
    error = agent.collect(*begun).error
    assert (error.code, "can't be read" in error.detail) == ("profiler_failed", True)


@pytest.mark.parametrize("uid", [NOBODY, 0])
def test_the_reader_has_no_more_rights_than_the_target(processes, tmp_path, uid):
    require_root()
    # One file that only its owner may read, and one that a mount hides from the target.
    closed, hidden = tmp_path / "closed", tmp_path / "hidden"
    closed.touch(0o600)
    os.chown(closed, 4242, 4242)
    hidden.mkdir()
    (hidden / "file").touch()
    hiding = ["sh", "-c", f'mount -t tmpfs none {shlex.quote(str(hidden))} && exec "$@"', "sh"]
    target = start_leaker(processes, "idle", prefix=[require_program("unshare"), "--mount", *hiding])
    code = f"""
import os
from fleetprof_workers.probe.kinds.memory.reader.confinement import confine
request = dict(uid={uid}, gid={uid}, groups=[], cpu_seconds=10, max_output_bytes=1000)
os.chdir("/proc/{target.pid}")
entered = confine(request, os.open("root", os.O_PATH), os.open("ns/mnt", os.O_RDONLY))
capabilities = [line.split()[1] for line in open("/proc/self/status") if line.startswith("CapPrm")]
others = [name for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()]
print(entered, os.getresuid(), int(capabilities[0], 16), others)
print(os.access({str(closed)!r}, os.R_OK), os.path.exists({str(hidden / "file")!r}))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"True {(uid, uid, uid)} 0 []", "False False"], done.stderr


@pytest.mark.long
def test_a_program_without_some_standard_modules(agent, processes):
    """A frozen program has only the modules that it uses."""

    def capture_without(module):
        leaker = start_leaker(processes, "leak")
        evaluate(leaker, f"sys.modules.pop({module!r}, None) and 0")
        # A finder that raises for that one name.
        fails = f"lambda name, *_: __import__(name + '_gone') if name == {module!r} else None"
        evaluate(leaker, f"sys.meta_path.insert(0, __import__('types').SimpleNamespace(find_spec={fails}))")
        return agent.capture("memory", leaker.pid, 0.3, leaks=True)

    assert_finds_the_leak(capture_without("platform"))
    assert_finds_the_leak(capture_without("__future__"))
    assert "--hidden-import dataclasses" in capture_without("dataclasses").error.remedy
