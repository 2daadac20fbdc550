import csv
import json
import os
import pty
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import partial

import pytest

from support.cli import call_cli
from support.compiler import compile_c
from support.processes import TARGETS, is_alive, require, require_program, script
from support.pythons import python_of
from support.samplers import wait_for_cpu_samples
from support.service import run_cli
from support.waiting import wait_for

NO_SUCH_PID = 2**22 + 1
HOSTILE = "a;b\"'<script>[bold]\x1b[2J\x9b\né☃"


@pytest.fixture
def cli(service):
    return partial(call_cli, service)


@pytest.fixture
def sleeper(processes):
    return processes.target("sleeper").pid


def test_a_capture_is_printed_saved_listed_pinned_and_deleted(service, cli, sleeper, tmp_path):
    tag = f"run={uuid.uuid4().hex}"
    done = cli(
        "wall", "--pid", sleeper, "-d", "0.5 seconds", "--tag", tag, "-o", "a.svg", "-o", "a.md", cwd=tmp_path
    )
    assert (done.returncode, "nap (targets/sleeper.py:8)" in done.stdout.splitlines()[0]) == (0, True)
    assert "<!DOCTYPE svg" in (tmp_path / "a.svg").read_text() and "nap" in (tmp_path / "a.md").read_text()
    [id] = re.findall(r"Id: (\S+)", done.stdout)

    assert json.loads(cli("show", id, "--json").stdout) == service.summary(id)
    assert json.loads(cli("get", id, "--json", "-o", "-").stdout) == service.summary(id)
    assert "nap" in cli("get", id, "--format", "collapsed").stdout
    assert cli("pin", id).stdout == "Pinned.\n"
    row = cli("list", "--tag", tag, "--since", "1h").stdout.splitlines()[1].split()
    assert (row[:4], "pinned" in row) == ([id, "wall", "finished", f"alpha:{sleeper}"], True)
    assert "already ended" in cli("cancel", id).stdout
    assert cli("delete", id).returncode == 0
    assert json.loads(cli("list", "--tag", tag, "--json").stdout)["items"] == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["cpu", "--pid", NO_SUCH_PID], 1, "no_such_process"),
        (["doctor", "--pid", NO_SUCH_PID], 1, "no_such_process"),
        (["cpu"], 2, "--pid P"),
        (["cpu", "4242"], 2, "--pid 4242"),
        (["cpu", "--pid", 1, "--match", "x"], 2, "one way"),
        (["cpu", "--pid", 1, "--node", "nowhere"], 2, "unknown_node"),
        (["cpu", "--pid", 1, "-d", "soon"], 2, "not a duration"),
        (["cpu", "--pid", 1, "-d", "11m"], 2, "at most 600"),
        (["cpu", "--pid", 1, "-o", "out.png"], 2, ".svg"),
        (["cpu", "--pid", 1, "-o", "/no/such/folder/out.svg"], 2, "doesn't exist"),
        (["cpu", "--pid", 1, "--format", "memray"], 2, "memory profile"),
        (["cpu", "--targets", "/no/such/file"], 2, "can't be read"),
        (["memory", "--match", "x", "-o", "out.bin"], 2, "of one process"),
        (["tokens", "revoke", "\udce9/.."], 2, "not_found"),
        (["show", "latest"], 2, "not an id"),
    ],
)
def test_each_mistake_has_its_status_and_cause(cli, arguments, status, words):
    done = cli(*arguments)
    assert (done.returncode, words in done.stdout + done.stderr) == (status, True), done.stderr


@pytest.mark.ci
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--match", "matches-nothing-but-this-command"], 1, "no_match"),
        (["--", "no-such-program"], 2, "can't be run"),
        (["--", "true"], 1, "not_python"),
    ],
)
def test_mistakes_that_involve_the_clis_own_process(service, arguments, status, words):
    done = service.cli("cpu", *arguments)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_a_refused_token_or_an_unreachable_service_exits_with_3(cli, own_service):
    refused = cli("nodes", "--json", env={"FLEETPROF_TOKEN": "wrong"})
    assert (refused.returncode, json.loads(refused.stdout)["code"]) == (3, "unauthorized")
    away = call_cli(own_service, "cpu", "--pid", 1)
    assert (away.returncode, own_service.url in away.stderr) == (3, True)


def test_json_of_a_failed_capture_is_its_record(cli):
    done = cli("stacks", "--pid", NO_SUCH_PID, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "no_such_process")


def test_control_characters_from_a_target_are_escaped(service, cli, processes):
    pid = processes.target("hostile", HOSTILE).pid
    for arguments in (
        ["stacks", "--pid", pid],
        ["wall", "--pid", pid, "-d", "0.3"],
        ["ps", "--match", "hostile.py"],
    ):
        shown = cli(*arguments).stdout
        assert "<script>[bold]" in shown and "é☃" in shown
        assert "\x1b" not in shown and "\x9b" not in shown
    assert "\\u2603" in service.cli("stacks", "--pid", pid, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_terminal_shows_progress_and_ctrl_c_keeps_what_was_sampled(service, processes):
    pid = processes.target("split").pid
    ours, theirs = pty.openpty()
    cli = processes.start(
        [script("fleetprof"), "cpu", "--pid", pid, "-d", "10m"],
        env={**service.environment, "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=theirs,
    )
    os.close(theirs)
    screen = b""
    while b"2 of 600 s" not in screen:
        screen += os.read(ours, 4096)
    wait_for_cpu_samples(pid)
    cli.send_signal(signal.SIGINT)
    with suppress(OSError):
        while part := os.read(ours, 4096):
            screen += part
    os.close(ours)
    answer = cli.stdout.read().decode()
    assert (cli.wait(), b"Cancelling" in screen) == (0, True)
    assert "seventy" in answer and "The result is incomplete." in answer


def test_a_command_is_profiled_from_its_start_through_a_shell(service, tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, time\n"
        "def first(): time.sleep(0.4)\n"
        "def second(): time.sleep(0.8)\n"
        "first(); second(); print('output', sys.argv[1:]); sys.exit(7)\n"
    )
    done = service.cli("wall", "--json", "sh", "-c", f"{sys.executable} job.py -d; exit $?", cwd=tmp_path)
    seconds = {top["function"]: top["self_value"] for top in json.loads(done.stdout)["top"]}
    assert seconds["first"] == pytest.approx(0.4, abs=0.25) and seconds["second"] > 0.4
    assert (done.returncode, "output ['-d']" in done.stderr, "status 7" in done.stderr) == (0, True, True)


@pytest.mark.long
def test_a_command_that_outlasts_the_duration_is_ended(service):
    """The shell that started it in the background has exited by then."""
    launcher = ["sh", "-c", '"$@" & sleep 1.5', "-"]
    done = service.cli("cpu", "-d", "1.5s", "--json", *launcher, sys.executable, "-I", TARGETS / "split.py")
    summary = json.loads(done.stdout)
    assert summary["top"][0]["function"] in ("seventy", "thirty")
    assert not is_alive(summary["processes"][0]["pid"])


def test_a_command_does_not_run_if_it_cannot_be_profiled(service, tmp_path):
    done = service.cli("cpu", "-d", "1h", "--", sys.executable, "-c", "open('ran', 'w')", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])


def test_the_stacks_of_a_command_that_hangs(service):
    assert (
        "nap (targets/sleeper.py:8)"
        in service.cli("stacks", "-d", "1s", "--", sys.executable, TARGETS / "sleeper.py").stdout
    )


@pytest.mark.ci
def test_a_command_goes_on_if_its_census_fails(service, tmp_path):
    """Its first Python has exited before the census is due."""
    steps = f"{sys.executable} -c 'import time; time.sleep(0.3)'; sleep 2.5; touch done"
    done = service.cli("heap", "-d", "1s", "--", "sh", "-c", steps, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "done").exists()) == (1, True), done.stderr


def test_the_memory_of_a_command(service):
    code = "import time\nkept = bytearray(20_000_000)\ntime.sleep(0.3)"
    summary = json.loads(service.cli("memory", "--json", "--", sys.executable, "-c", code).stdout)
    assert summary["total"] == pytest.approx(20e6, rel=0.05)


def test_exec_becomes_the_command_and_keeps_its_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    code = "import sitecustomize as s, sys; print(s.MARK, [p for p in sys.path if 'bootstrap' in p]); exit(5)"
    done = run_cli("exec", "--", sys.executable, "-c", code, env={"PYTHONPATH": tmp_path})
    assert (done.returncode, done.stdout, done.stderr) == (5, "theirs []\n", "")


def test_exec_opts_in_each_fork(tmp_path):
    """Yama isn't on every kernel, so the calls themselves are watched."""
    code = "import os; os._exit(0) if os.fork() == 0 else os.wait()"
    argv = [script("fleetprof"), "exec", "--", sys.executable, "-c", code]
    subprocess.run(
        [require_program("strace"), "-f", "-e", "trace=prctl", "-o", tmp_path / "calls", *argv], check=True
    )
    opted_in = re.findall(
        r"(\d+) +prctl\(PR_SET_PTRACER, PR_SET_PTRACER_ANY", (tmp_path / "calls").read_text()
    )
    assert len(set(opted_in)) == 2


def test_a_targets_file_is_saved_to_a_folder_with_an_index(service, cli, processes, tmp_path):
    title = ("bash", "-c", 'exec -a "=1+1;@x" "$@"', "-")
    pids = [
        processes.target("sleeper").pid,
        processes.target("sleeper", prefix=title, env={"PYTHONHOME": sys.base_prefix}).pid,
    ]
    rows = "".join(f"alpha;{pid};note\r\n" for pid in (*pids, NO_SUCH_PID))
    (tmp_path / "hosts.csv").write_text(f"Node_ID;PID;Why\r\n{rows}", "utf-16")
    done = cli("wall", "--targets", "hosts.csv", "-d", "0.3", "-o", "out", "-f", "svg", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with (tmp_path / "out/index.csv").open(newline="") as file:
        index = {int(row["pid"]): row for row in csv.DictReader(file)}
    assert (index[NO_SUCH_PID]["error"], index[NO_SUCH_PID]["file"]) == ("no_such_process", "")
    assert (
        index[pids[1]]["command"].lstrip("'").startswith("=1+1;'@x") and index[pids[1]]["command"][0] == "'"
    )
    for name in ("merged.svg", *(index[pid]["file"] for pid in pids)):
        assert "nap" in (tmp_path / "out" / name).read_text()

    strict = cli("stacks", "--targets", "-", "--require-all", input=f"alpha:{pids[0]}\nalpha:{NO_SUCH_PID}\n")
    assert (strict.returncode, "nap" in strict.stdout) == (1, True)
    before = service.http.get("/batches", params={"limit": 1}).json()["items"]
    bad = cli("stacks", "--targets", "-", input=f"alpha:{pids[0]}\nalpha:oops\n")
    assert (bad.returncode, "line 2" in bad.stderr.lower()) == (2, True)
    assert service.http.get("/batches", params={"limit": 1}).json()["items"] == before


def test_ps_shows_a_tree_and_repeat_shows_what_has_not_moved(cli, processes):
    label = f"run={uuid.uuid4().hex}"
    parent = processes.target("family", "fork", "fork", env={"FLEETPROF_LABELS": label})
    rows = cli("ps", "--label", label).stdout.splitlines()[1:]
    assert [row.split()[1] for row in rows] == [str(parent.pid), *parent.ready.split()]
    assert ("├─" in rows[1], "└─" in rows[2]) == (True, True)
    assert cli("ps", "--label", label, "--fields", "pid").stdout.split() == [
        "PID",
        str(parent.pid),
        *parent.ready.split(),
    ]
    assert len(cli("cpu", "--label", label, "--dry-run", "--sample", 2).stdout.splitlines()) == 3
    _, known, unknown = cli("cpu", "--pid", parent.pid, "--pid", NO_SUCH_PID, "--dry-run").stdout.splitlines()
    assert (sys.executable in known, "not among" in unknown) == (True, True)
    assert (
        "2 of 2 processes haven't moved"
        in cli("stacks", "--label", label, "--sample", 2, "--repeat", 5, "--interval", "0.1").stdout
    )


def test_repeat_stops_at_the_first_failure(cli):
    tag = f"run={uuid.uuid4().hex}"
    done = cli("stacks", "--pid", NO_SUCH_PID, "--repeat", 3, "--interval", 0, "--tag", tag)
    assert (done.returncode, "no_such_process" in done.stderr) == (1, True)
    assert len(json.loads(cli("list", "--tag", tag, "--json").stdout)["items"]) == 1


def test_diff_gates_on_real_captures(service, cli, processes, tmp_path):
    def profile(*options):
        target = processes.target("replica", *options, favoured=True)
        id = service.capture(kind="gil", pid=target.pid, duration=2, rate=400)["profiling_id"]
        processes.end(target)
        return id

    base, same, slowed = profile(), profile(), profile("slowed")
    assert cli("diff", base, same, "--max-regression", 15).returncode == 0
    regressed = cli("diff", base, slowed, "--max-regression", 15, "-o", "diff.svg", cwd=tmp_path)
    assert (
        regressed.returncode,
        "parse" in regressed.stdout,
        "parse" in (tmp_path / "diff.svg").read_text(),
    ) == (4, True, True)
    brief = service.capture(kind="gil", pid=processes.target("replica").pid, duration=0.1)["profiling_id"]
    assert cli("diff", base, same, "-f", "svg", "-o", "-", cwd=tmp_path).stdout.startswith("<?xml")
    inconclusive = cli("diff", base, brief, "--json")
    assert (inconclusive.returncode, json.loads(inconclusive.stdout)["verdict"]) == (1, "inconclusive")


def test_tokens_doctor_and_the_audit_log(cli, sleeper):
    name = f"cli-{uuid.uuid4().hex}"
    token = cli("tokens", "create", name, "--role", "profile", "--kind", "stacks").stdout.strip()
    assert cli("doctor", "--pid", sleeper, env={"FLEETPROF_TOKEN": token}).returncode == 0
    assert cli("cpu", "--pid", sleeper, env={"FLEETPROF_TOKEN": token}).returncode == 3
    assert re.search(rf"{name} +profile .* stacks", cli("tokens").stdout)
    assert name in cli("tokens", "list", "--fields", "name").stdout.splitlines()
    assert cli("tokens", "revoke", name).returncode == 0
    assert re.search(rf"admin +revoke_token .* {name}", cli("audit", "--limit", 5).stdout)


@pytest.mark.long
def test_each_step_of_a_script_is_profiled_and_runs_to_its_end(service, tmp_path):
    for step in ("prepare", "train"):
        (tmp_path / f"{step}.py").write_text(f"import time\ndef {step}(): time.sleep(1.5)\n{step}()")
    script = f"{sys.executable} prepare.py; {sys.executable} train.py; echo all done"
    shown = service.cli("wall", "--", "sh", "-c", script, cwd=tmp_path).stdout
    assert "prepare (" in shown and "train (" in shown and "all done" in shown
    assert "_wait_for_the_profiler" not in shown and "ended early" not in shown and "exited" not in shown
    first_only = service.cli("wall", "--no-subprocesses", "--", "sh", "-c", script, cwd=tmp_path).stdout
    assert "train (" not in first_only and "all done" in first_only


@pytest.mark.ci
def test_the_file_is_saved_even_if_stdout_is_closed(service, processes, sleeper, tmp_path):
    argv = [script("fleetprof"), "stacks", "--pid", sleeper, "-o", tmp_path / "dump.txt"]
    cli = processes.start(argv, env=service.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    cli.stdout.close()
    assert (cli.wait(60), "nap" in (tmp_path / "dump.txt").read_text()) == (0, True)


def test_a_deadlock_is_printed_first(cli, processes):
    deadlocked, healthy = (processes.target("contended", mode).pid for mode in ("deadlock", "lock"))
    expected = "Threads are deadlocked"
    wait_for(lambda: cli("stacks", "--pid", deadlocked).stdout.startswith(expected), "the finding")
    assert "deadlocked" not in cli("stacks", "--pid", healthy).stdout


@pytest.mark.parametrize("group", ["rules", "recorders", "destinations", "tokens"])
def test_json_may_come_before_a_subcommand(cli, group):
    assert "items" in json.loads(cli(group, "--json", "list").stdout)


@pytest.mark.long
def test_a_command_that_embeds_python_and_ignores_pythonpath_is_found(service, tmp_path):
    """As a frozen program does."""
    python = python_of("3.14")
    folder = python.parents[1] / "lib"
    library = require(next(folder.glob("libpython3.14.so.*"), None), "a shared libpython")
    source = (
        "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }"
    )
    program = compile_c(source, tmp_path / "frozen", library, f"-Wl,-rpath,{folder}")
    done = service.cli("wall", "-d", "1s", "--json", "--", program, "-I", TARGETS / "sleeper.py")

    assert json.loads(done.stdout)["top"][0]["function"] == "nap"
