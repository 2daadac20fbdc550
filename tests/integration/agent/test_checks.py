import ctypes
import os
import shutil

import psutil
import pytest

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.probe.linux import procfs
from support.ordinary import NOBODY, as_ordinary_user
from support.processes import require_program, require_root
from support.pythons import alpha_release
from support.service import OWN_PID_NAMESPACE
from support.waiting import wait_for


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_what_is_not_a_live_process_is_told_apart(agent, processes, kind):
    zombie = processes.start(["true"])
    wait_for(lambda: procfs.stat(zombie.pid).state == "Z", "a zombie")
    threaded = processes.target("crowd", 4, 1, 1).pid
    (thread,) = set(procfs.thread_ids(threaded)) - {threaded}

    for pid, words in (
        (2**22 + 1, "No process"),
        (0, "No process"),
        (zombie.pid, "zombie"),
        (thread, "thread"),
    ):
        error = agent.capture(kind, pid).error
        assert error.code == "no_such_process"
        assert words in error.detail
        assert error.remedy
    assert f"Profile pid {threaded}" in error.remedy


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_a_shell_is_not_python_and_names_its_descendants(agent, processes, kind):
    shell = processes.target("sleeper", "--password", "hunter2", prefix=["sh", "-c", '"$@"; true', "sh"])
    error = agent.capture(kind, shell.pid).error

    assert error.code == "not_python"
    assert f"Profile pid {shell.ready}" in error.remedy
    assert "hunter2" not in str(error)


def test_a_tree_without_python_is_not_python(agent, processes):
    assert (
        agent.capture("stacks", processes.start(["sleep", "60"]).pid, subprocesses=True).error.code
        == "not_python"
    )


@pytest.mark.parametrize("name", ["python3.99", "pypy3"])
def test_an_interpreter_that_cannot_be_read_is_unsupported(agent, processes, tmp_path, name):
    pid = processes.start(["sleep", "60"], executable=shutil.copy(shutil.which("sleep"), tmp_path / name)).pid

    assert agent.capture("cpu", pid).error.code == "unsupported_python"


def test_a_reused_pid_is_refused(agent, processes):
    one, other = (processes.target("sleeper") for _ in range(2))
    key = agent.listing()[one.pid].process_key

    assert agent.capture("stacks", one.pid, age_seconds=3600).error.code == "target_changed"
    assert agent.capture("stacks", other.pid, process_key=key).error.code == "target_changed"
    assert agent.capture("stacks", 0, process_key=key).reply.process.pid == one.pid
    processes.end(one)
    assert agent.capture("stacks", 0, process_key=key).error.code == "no_such_process"


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "disk"},
        {"duration": float("nan")},
        {"sampling": "x"},
        {"kind": "wall", "native": True, "tasks": True},
    ],
)
def test_a_bad_request_is_refused(agent, fields):
    assert (
        agent.capture(**{"kind": "cpu", "pid": agent.process.pid, **fields}).error.code == "invalid_request"
    )


@pytest.mark.ci
def test_a_missing_py_spy_is_named_when_it_is_needed(start_agent, processes, tmp_path):
    agent = start_agent("--py-spy", tmp_path / "absent")
    error = agent.capture("cpu", alpha_release(processes)).error

    assert agent.capture("stacks", processes.target("sleeper").pid, native=True).profile
    assert error.code == "tool_missing"
    assert "pip install py-spy" in error.remedy


@pytest.mark.ci
def test_a_missing_capability_is_named(start_agent, processes):
    require_root()
    agent = start_agent(prefix=[require_program("setpriv"), "--bounding-set=-sys_ptrace"])
    error = agent.capture("cpu", processes.target("sleeper").pid).error

    assert error.code == "permission_denied"
    assert "lacks the capability CAP_SYS_PTRACE" in error.detail


def test_an_ordinary_user_reads_its_own_processes_only(start_agent, processes):
    require_root()
    user = [*as_ordinary_user(), "env"]
    agent = start_agent(prefix=user)
    own, foreign = processes.target("split", prefix=user).pid, processes.target("sleeper").pid

    error = agent.capture("cpu", foreign).error
    assert error.code == "permission_denied"
    assert "another user, root" in error.detail
    assert "fleetprof exec" in error.remedy
    processes.take_turn()
    captured = agent.capture("cpu", own, 1)
    assert captured.summary, captured.error
    assert captured.share("seventy") > 0
    assert agent.listing().keys() & {own, foreign} == {own}
    (warning,) = agent.stub.ListProcesses(pb.ListProcessesRequest(), metadata=agent.metadata).warnings
    assert "would need root" in warning.detail


def test_secrets_stay_on_the_node(agent, processes):
    target = processes.target(
        "hostile", "f", "--password", "hunter2", "db://me:hunter2@host", "token=hunter2"
    )

    for kind in ("cpu", "stacks"):
        captured = agent.capture(kind, target.pid, 0.1, subprocesses=True)
        assert "--password ***" in captured.reply.process.command
        assert "hunter2" not in str(captured.reply.process) + repr(captured.profile)
    assert "hunter2" not in agent.listing()[target.pid].command
    assert agent.capture("stacks", target.pid, locals=True).error.code == "kind_not_allowed"


def test_the_operators_limits_hold(start_agent, processes):
    agent = start_agent(
        *("--allow-kind", "wall", "--allow-kind", "stacks", "--allow-locals", "--deny-command", "* private"),
        *(
            "--allow-user",
            str(os.geteuid()),
            "--max-duration",
            "0.3",
            "--max-rate",
            "30",
            "--max-captures",
            "1",
        ),
    )
    allowed, denied = processes.target("hostile", "f").pid, processes.target("sleeper", "private").pid

    assert agent.capture("cpu", allowed).error.code == "kind_not_allowed"
    assert agent.capture("stacks", denied).error.code == "target_not_allowed"
    assert agent.listing().keys() & {allowed, denied} == {allowed}
    (thread,) = agent.capture("stacks", allowed, locals=True).summary.threads
    assert thread.frames[0].locals == {"password": '"***"'}

    calls = [agent.begin("wall", pid, 60, rate=500) for pid in (allowed, processes.target("sleeper").pid)]
    first, second = sorted((agent.collect(*call) for call in calls), key=lambda one: one.reply.started_at)
    assert first.summary.quality.rate == 30
    assert {"duration_capped", "rate_capped"} <= first.warnings.keys()
    assert second.reply.started_at >= first.reply.started_at + first.profile.elapsed

    parent = processes.target("sleeper", "private", prefix=["sh", "-c", '"$@"; true', "sh"])
    assert agent.capture("stacks", parent.pid, subprocesses=True).error.code == "target_not_allowed"


def contained(processes, *arguments, inside=(), **options):
    require_root()
    prefix = [require_program("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child", *inside]
    (first,) = psutil.Process(processes.target(*arguments, prefix=prefix, **options).pid).children()
    return first.pid


def test_a_container_gets_a_true_cpu_profile(agent, processes):
    pid = contained(processes, "contended", "native", favoured=True)
    captured = agent.capture("cpu", pid, 0.6)

    assert captured.share("digest") > 0.9
    assert "gil_only" not in captured.warnings
    threads = agent.capture("stacks", pid, native=True).summary.threads
    assert threads[0].thread_id == 1
    assert any(not frame.file.endswith(".py") for frame in threads[0].frames)
    assert not agent.listing()[pid].in_agent_namespace


@pytest.fixture(params=["missing", "another build"])
def with_own_zlib(request, processes, tmp_path):
    """The pid of a container, and a library of its own that the agent lacks or has another build of."""
    require_root()
    ctypes.CDLL("libz.so.1")
    zlib = next(each.path for each in psutil.Process().memory_maps() if "/libz.so" in each.path)
    library = tmp_path / "libz.so.1"
    if request.param == "another build":
        shutil.copy(require_program("unshare"), library)
    own_copy = f'mount -t tmpfs none {tmp_path} && cp {zlib} {library} && LD_PRELOAD={library} exec "$@"'
    return contained(processes, "compressing", inside=["sh", "-c", own_copy, "sh"], favoured=True), str(
        library
    )


def test_native_frames_come_from_a_containers_own_libraries(agent, with_own_zlib):
    pid, library = with_own_zlib
    captured = agent.capture("cpu", pid, 0.5, native=True, rate=200)

    assert ("deflate", library) in {frame[:2] for frame in captured.profile.frames}
    assert captured.share("deflate") > 0.8


def capture_without_lag(agent, *arguments, **fields):
    """A sampler that other tests keep from a core rightly says so. One that always lags fails here."""

    def kept_up():
        captured = agent.capture(*arguments, **fields)
        return "sampling_lag" not in captured.warnings and captured

    return wait_for(kept_up, "a capture that keeps its rate")


@pytest.mark.ci
def test_only_py_spy_needs_to_enter_a_container(start_agent, processes):
    pid = contained(processes, "crowd", 4, 2, 1)
    without_rights = [require_program("setpriv"), "--bounding-set=-sys_admin"]
    agent = start_agent(prefix=without_rights)
    captured = capture_without_lag(agent, "wall", pid, 0.4)
    assert [thread.thread_id for _, thread in captured.profile.threads()] == [1, 2, 3]
    assert not captured.warnings.keys() - {"few_samples"}

    captured = start_agent("--sampler", "py-spy", prefix=without_rights).capture("cpu", pid, 0.4)

    assert "PID namespace" in captured.warnings["gil_only"]
    assert (captured.share("work"), captured.share("parked")) == (pytest.approx(1, abs=1e-4), 0)
    assert capture_without_lag(agent, "cpu", pid, 0.3, native=True).warnings.keys() <= {"few_samples"}


@pytest.mark.long
def test_in_a_container_user_names_are_the_hosts(start_agent, processes, tmp_path):
    """The "host" is a PID namespace of the test's. The image gives the allowed name to another uid."""
    require_root()
    (tmp_path / "host").write_text(f"root:x:0:0::/:\nshop:x:{NOBODY}:{NOBODY}::/:\n")
    (tmp_path / "image").write_text("shop:x:0:0::/:\n")
    with_passwd = ["sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"']
    host = processes.target("sleeper", prefix=[*OWN_PID_NAMESPACE, *with_passwd, tmp_path / "host"])
    on_host = ["nsenter", "--target", psutil.Process(host.pid).children()[0].pid, "--pid", "--mount"]
    processes.target("sleeper", prefix=[*on_host, *as_ordinary_user()])
    in_image = [*on_host, "unshare", "--mount", *with_passwd, tmp_path / "image"]
    agent = start_agent("--allow-user", "shop", prefix=in_image)

    ((pid, listed),) = agent.listing().items()
    assert (listed.user, bool(agent.capture("stacks", pid).result)) == ("shop", True)
    refused = agent.capture("stacks", 1).error
    assert (refused.code, "belongs to root" in refused.detail) == ("target_not_allowed", True)
