"""The agent's list of Python processes, with their labels and roles."""

import shutil
import signal
import sys
import time
from subprocess import PIPE

import psutil
import pytest

from support.cgroups import limited_cgroup
from support.lone_agent import LoneAgent
from support.processes import TARGETS, Processes, script
from support.waiting import wait_for


def roles_under(agent, pid):
    """The role of `pid`, then those of its children."""
    listing = agent.listing()
    children = [p.labels.get("role", "") for p in listing.values() if p.parent_pid == pid]
    return [listing[pid].labels.get("role", ""), *sorted(children)] if pid in listing else []


def test_a_listing_describes_python_processes_whatever_their_name(agent, processes, tmp_path):
    began = time.time()
    busy, titled = processes.target("split"), processes.target("titled", "odd) (name [x]")
    impostor = processes.start(["python3.11", "60"], executable=shutil.which("sleep"))
    listing = agent.listing(measure_cpu=True)

    assert impostor.pid not in listing
    assert listing[titled.pid].command == "odd) (name [x]"
    found, truth = listing[busy.pid], psutil.Process(busy.pid)
    assert (found.parent_pid, found.user) == (truth.ppid(), truth.username())
    assert found.python == f"3.{sys.version_info.minor}"
    assert found.rss_bytes == pytest.approx(truth.memory_info().rss, rel=0.2)
    assert began - 1 < found.started_at < time.time()
    assert found.cpu_share > 0.05 > listing[titled.pid].cpu_share
    assert found.in_agent_namespace
    assert listing[agent.process.pid].labels["role"] == "fleetprof-agent"
    assert set(roles_under(agent, agent.process.pid)[1:]) == {"fleetprof-probe"}


def test_a_listing_follows_exec_new_titles_and_exits(agent, processes):
    code = (
        "import signal, time, setproctitle\n"
        "signal.signal(signal.SIGUSR1, lambda *_: setproctitle.setproctitle('renamed'))\n"
        "print(flush=True)\n"
        "while True: time.sleep(0.05)"
    )
    shell = processes.start(
        ["sh", "-c", 'read _; exec "$@"', "sh", sys.executable, "-c", code], stdin=PIPE, stdout=PIPE
    )
    assert shell.pid not in agent.listing()
    shell.stdin.close()
    shell.stdout.readline()
    assert "time.sleep" in agent.listing()[shell.pid].command
    shell.send_signal(signal.SIGUSR1)
    wait_for(lambda: agent.listing()[shell.pid].command == "renamed", "the new title")
    shell.kill()
    wait_for(lambda: shell.pid not in agent.listing(), "the zombie to leave the listing")


@pytest.mark.parametrize("target", [("sleeper",), ("titled", "a title long enough to erase things " * 200)])
def test_labels_reach_the_listing_the_reply_and_the_result(agent, processes, target):
    variables = {"RANK": 17, "SLURM_JOB_ID": 42, "API_SECRET": "hunter2"}
    variables["FLEETPROF_LABELS"] = "team=ml, env=prod,rank=1,k8s_namespace=theirs"
    pid = processes.target(*target, env=variables).pid
    seen = [agent.listing()[pid].labels]
    for kind in ("stacks", "wall"):
        captured = agent.capture(kind, pid, 0.1)
        seen += [captured.reply.process.labels, captured.profile.processes[0].labels]

    expected = {"env": "test", "role": "training-rank", "rank": "17", "slurm_job": "42", "team": "ml"}
    for labels in seen:
        assert expected.items() <= dict(labels).items()
        assert labels.keys() - expected.keys() <= {
            "container",
            "unit",
            "k8s_namespace",
            "k8s_pod",
            "k8s_workload",
        }
        assert not {"theirs", "hunter2"} & set(labels.values())


def test_multiprocessing_children_of_every_start_method(agent, processes):
    parent = processes.target("family", "fork", "spawn", "forkserver")
    listing = agent.listing()

    assert "role" not in listing[parent.pid].labels
    assert [listing[int(pid)].labels["role"] for pid in parent.ready.split()] == ["multiprocessing-child"] * 3


def test_a_ranks_forks_are_data_loaders_and_a_spawned_rank_is_a_rank(agent, processes):
    rank = processes.target("family", "fork", env={"RANK": 3})
    spawned = int(processes.target("family", "spawn", env={"RANK_OF_CHILD": 5}).ready)
    listing = agent.listing()

    assert roles_under(agent, rank.pid) == ["training-rank", "data-loader"]
    assert listing[int(rank.ready)].labels["rank"] == "3"
    assert (listing[spawned].labels["role"], listing[spawned].labels["rank"]) == ("training-rank", "5")


@pytest.mark.parametrize(
    "titles", [True, pytest.param(False, marks=pytest.mark.long)], ids=["titled", "untitled"]
)
def test_real_servers_have_masters_and_workers(agent, processes, tmp_path, titles):
    if not titles:
        (tmp_path / "setproctitle.py").write_text("raise ImportError")
    variables = {"PYTHONPATH": f"{tmp_path}:{TARGETS}", "FLEETPROF_LABELS": "team=web"}
    commands = {
        "gunicorn": ["-w", 2, "-b", f"unix:{tmp_path}/g.sock", "services:wsgi"],
        "celery": ["-A", "services", "worker", "-c", 2, "--without-mingle", "--without-gossip"],
    }
    if titles:
        commands["uvicorn"] = ["--workers", 2, f"--uds={tmp_path}/u.sock", "--lifespan=off", "services:asgi"]
    masters = {
        name: processes.start(
            [script(name), *arguments],
            env={**variables, "HOME": tmp_path, **({"BROKER_FOLDER": tmp_path} if name == "celery" else {})},
            cwd=tmp_path,
        ).pid
        for name, arguments in commands.items()
    }

    for name, pid in masters.items():

        def has_its_roles(name=name, pid=pid):
            roles = [role for role in roles_under(agent, pid) if role != "multiprocessing-helper"]
            return roles == [f"{name}-master", f"{name}-worker", f"{name}-worker"]

        wait_for(has_its_roles, f"the roles of {name}", 60)
        captured = agent.capture("stacks", pid, subprocesses=True)
        labels = [(p.labels["role"], p.labels["team"]) for p in captured.profile.processes]
        assert labels.count((f"{name}-worker", "web")) == 2


@pytest.mark.ci
def test_from_a_cgroup_namespace_the_limits_of_other_cgroups_are_read():
    """As in a pod, which has the node's cgroups mounted but not the node's namespace."""

    def joining(folder):
        return ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]

    with (
        limited_cgroup("memory", str(2**32), "memory.limit_in_bytes") as ours,
        limited_cgroup("memory", str(2**28), "memory.limit_in_bytes") as theirs,
        Processes() as inside,
        LoneAgent(inside, prefix=[*joining(ours), "unshare", "--cgroup"]) as agent,
    ):
        pid = inside.target("sleeper", prefix=joining(theirs)).pid

        assert agent.listing()[pid].memory_limit_bytes == 2**28
