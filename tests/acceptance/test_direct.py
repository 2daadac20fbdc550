"""The commands with no service."""

import json
import os
import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fleetprof.cli.direct import kept
from support.cgroups import limited_cgroup
from support.cli import call_cli
from support.ordinary import as_ordinary_user, settings_for, world_writable_folder
from support.processes import TARGETS, Processes, is_alive, read_line, script
from support.samplers import wait_until_sampling
from support.waiting import wait_for


@pytest.fixture
def cli(tmp_path):
    """No Redis, or any other program, is on its PATH."""
    nothing = SimpleNamespace(environment={"FLEETPROF_DATA_DIR": tmp_path / "data", "PATH": "/nowhere"})

    def call(*arguments, status=0, env=None):
        done = call_cli(nothing, *arguments, env=env, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    call.environment = nothing.environment
    call.json = lambda *arguments, **options: json.loads(call(*arguments, "--json", **options).stdout)
    return call


def test_a_result_is_kept_for_the_commands_that_follow(cli, processes, tmp_path):
    pid = processes.target("split", favoured=True).pid
    answer = cli("cpu", "--pid", pid, "-d", "0.7s", "--tag", "release=1").stdout
    id, step = re.search(r"Id: (.*)", answer)[1], re.search(r"Next: fleetprof (.*)", answer)[1]
    assert answer.startswith("seventy (targets/split.py:5) takes")
    assert "Lines of seventy" in cli(*shlex.split(step)).stdout
    assert cli("show", id[:4]).stdout == answer
    cli("get", id, "-o", "cpu.pb.gz", "-o", "cpu.svg")
    assert "seventy" in (tmp_path / "cpu.svg").read_text()
    assert "seventy" in Path(cli.json("open")["url"].removeprefix("file://")).read_text()

    other = cli.json("cpu", "--pid", pid, "--node", os.uname().nodename, "-d", "0.3s")["profiling_id"]
    assert json.loads(call_cli(cli, "diff", id, other, "--json").stdout)["base"]["id"] == id
    assert [each["profiling_id"] for each in cli.json("list")["items"]] == [other, id]
    assert cli.json("list", "--tag", "release=1", "--fields", "pid")["items"] == [{"pid": pid}]
    cli("delete", other)
    assert "no service is running" in cli("show", other, status=2).stderr
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data", tmp_path / "data/captures")} == {0}


def test_a_selector_makes_a_batch_whose_members_can_be_read(cli, processes, tmp_path):
    marker = uuid.uuid4().hex
    pids = sorted(processes.target("sleeper", marker).pid for _ in range(2))
    assert [each["pid"] for each in cli.json("ps", "--match", marker)["items"]] == pids
    assert len(cli.json("stacks", "--match", marker, "--sample", 1, "--dry-run")["items"]) == 1

    summary = cli.json("stacks", *(f"--pid={pid}" for pid in (*pids, 2**22 - 1)), "-o", "all/")
    assert [process["pid"] for process in summary["processes"]] == pids
    assert [each["code"] for each in summary["missing"]] == ["no_such_process"]
    members = json.loads((tmp_path / "all/index.json").read_text())["members"]
    assert "nap" in cli("show", members[0]["profiling_id"][:8]).stdout
    assert "incomplete" in cli("list", "--batches").stdout


def test_it_gives_the_summary_that_the_service_gives(service, processes):
    """With a service running, --direct avoids it, and `show` finds the capture all the same."""
    pid, node = processes.target("contended", "deadlock").pid, {"FLEETPROF_NODE_ID": "alpha"}
    served, direct = (
        json.loads(call_cli(service, "stacks", "--pid", pid, "--json", *flags, env=env).stdout)
        for flags, env in (([], {}), (["--direct"], node | {"FLEETPROF_DATA_DIR": service.folder / "direct"}))
    )

    def comparable(summary):
        """Without what differs between any two captures, and the node's labels and flags."""
        for process in summary["processes"]:
            process["labels"] = {}
        text = json.dumps({**summary, "reach": None, "quality": {**summary["quality"], "elapsed": 0}})
        text = text.replace(summary["profiling_id"], "ID").replace(summary["profiling_id"][:8], "ID")
        return re.sub(r"\d+\.\d+|at least \d+", "TIME", text)

    assert direct["findings"][0]["code"] == "possible_deadlock"
    assert comparable(direct) == comparable(served)
    env = {"FLEETPROF_DATA_DIR": service.folder / "direct"}
    assert call_cli(service, "show", direct["profiling_id"][:8], env=env).returncode == 0
    assert "--direct lists" in call_cli(service, "list", env=env).stderr


def test_a_command_is_profiled_without_root(processes):
    argv = [script("fleetprof"), "cpu", "-d", "2.5s", "--", sys.executable, TARGETS / "split.py"]
    processes.take_turn()
    with world_writable_folder() as home:
        options = {"cwd": home, "env": settings_for(home), "stdout": subprocess.PIPE, "text": True}
        command = processes.start([*as_ordinary_user(), *argv], **options)
        assert "seventy (targets/split.py:5) takes" in command.communicate()[0]
        assert command.returncode == 0


def test_it_opens_no_port_and_leaves_no_process(cli, processes):
    pid = processes.target("split").pid
    command = processes.start([script("fleetprof"), "cpu", "--pid", pid, "-d", "5m"], env=cli.environment)
    wait_until_sampling(pid)
    family = psutil.Process(command.pid).children(recursive=True)
    pids = {command.pid, *(process.pid for process in family)}
    assert [each for each in psutil.net_connections("inet") if each.pid in pids] == []
    command.kill()
    wait_for(lambda: not any(is_alive(process.pid) for process in family), "the probe to end")


@pytest.mark.ci
def test_old_captures_make_room_unless_they_are_pinned(cli, processes, monkeypatch):
    monkeypatch.setattr(kept, "MAX_CAPTURES", 1)
    pid = processes.target("sleeper").pid
    first = cli.json("stacks", "--pid", pid)["profiling_id"]
    cli("pin", first)
    _, last = (cli.json("stacks", "--pid", pid)["profiling_id"] for _ in range(2))
    assert [each["profiling_id"] for each in cli.json("list")["items"]] == [last, first]


def test_the_answer_is_shown_even_if_it_cannot_be_kept(cli, processes, tmp_path):
    (tmp_path / "data").write_text("in the way")
    done = cli("stacks", "--pid", processes.target("sleeper").pid)
    assert ("nap" in done.stdout, "Id: " in done.stdout, "not kept" in done.stderr) == (True, False, True)


def test_it_does_not_fill_a_cgroup_that_it_shares_with_its_target(cli):
    """Only the probe joins the cgroup, as it does a pod's."""
    with limited_cgroup("memory", "50M", "memory.limit_in_bytes") as folder, Processes() as processes:
        join = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]
        pid = processes.target("sleeper", prefix=join).pid
        argv = [*join, sys.executable, "-m", "fleetprof_workers.probe"]
        greeting = read_line(processes.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        assert json.loads(greeting.removeprefix("0 "))["error"]["code"] == "target_unsafe"
        assert is_alive(pid)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("cpu --pid 1 --last 5m", 2, "recorders know the past"),
        ("cpu --pid 1 --node web-9", 2, "another host needs --ssh"),
        ("cpu --pid 1 -d 0", 2, "`duration`: should be at least 0.1 s"),
        ("cpu --pid 1 --no-wait", 3, "no_service"),
        ("cpu --ssh a --pod b", 2, "Both --ssh and --pod"),
        ("cpu --ssh a -- python", 2, "only on this machine"),
        ("cpu --ssh a", 1, "needs `ssh`"),
        ("cpu --ssh=-oProxyCommand=x", 2, "is not a host"),
        ("cpu --ssh 'a$(reboot)'", 2, "is not a host"),
        ("cpu --ssh 'n[1-99999999]'", 2, "at most 1,000 hosts"),
        ("cpu --pod=--all", 2, "is not a pod"),
        ("cpu --pod web --namespace=-A", 2, "is not a name"),
        ("cpu --docker=--privileged", 2, "is not a container"),
        ("cpu --slurm '1; true'", 2, "is not a job"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(cli, arguments, status, said):
    assert said in cli(*shlex.split(arguments), status=status).stderr


@pytest.mark.parametrize("through_service", [False, True])
def test_top_shows_requests_and_functions_and_keeps_nothing(cli, service, processes, through_service):
    marker = uuid.uuid4().hex
    code = """
def price():
    while True: pass
def application(environ, start_response):
    print(flush=True); price()
from wsgiref.handlers import SimpleHandler
SimpleHandler(None, None, None, {"REQUEST_METHOD": "GET", "PATH_INFO": "/orders"}).run(application)
"""
    path = service.folder / f"{marker}.py"
    path.write_text(code)
    pid = processes.start([sys.executable, path], stdout=subprocess.PIPE, bufsize=0)
    read_line(pid)
    env = service.environment if through_service else {}
    views = cli("top", "--match", marker, "--count", 2, "--interval", "0.3s", env=env).stdout

    assert len(re.findall(r"100%  GET /orders, most in price", views)) == 2
    assert len(re.findall(r"100%  price \(", views)) == 2
    assert marker not in cli("list", "--batches", "--limit", 5, env=env).stdout
