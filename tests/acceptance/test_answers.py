"""Answers in the application's own terms, from real processes, through the CLI, the client and the API."""

import json
import shlex
import shutil
import subprocess
import sys
import uuid

import psutil
import pytest

from fleetprof import RequestRefused
from support.cli import call_cli
from support.problems import assert_problem
from support.processes import TARGETS, Processes, read_line
from support.waiting import wait_for


@pytest.fixture(scope="module")
def installed(service, tmp_path_factory):
    """The ids of profiles of an application in site-packages: run with -m, and imported by other code."""
    root = tmp_path_factory.mktemp("venv") / "site-packages"
    (root / "acme").mkdir(parents=True)
    shutil.copy(TARGETS / "reports.py", root / "acme")
    tags = {"run": uuid.uuid4().hex}
    with Processes() as processes:
        started = [
            processes.start([sys.executable, *how], env={"PYTHONPATH": root}, stdout=subprocess.PIPE)
            for how in (["-m", "acme.reports"], ["-c", "import acme.reports as r; r.main()"])
        ]
        assert [read_line(process) for process in started] == ["ready"] * 2
        ids = [service.submit(kind="cpu", pid=each.pid, duration=1, rate=400, tags=tags) for each in started]
        assert [service.final(id)["status"] for id in ids] == ["finished"] * 2
    return *ids, tags


def test_an_installed_application_comes_first_and_the_next_command_works(service, installed):
    lines = call_cli(service, "show", installed[0]).stdout.splitlines()
    assert lines[0].startswith("serialize (acme/reports.py:9) ")
    assert lines[0].endswith("% of it in copy.deepcopy.")
    assert len(lines) <= 24 and lines[-1] == f"Id: {installed[0]}"
    with service.client() as client:
        job = client.get(installed[0])
        assert job.brief().splitlines() == lines
        for command in ("show", "get"):
            assert call_cli(service, command, job.id, "--full").stdout == job.result("text").decode()

    [command] = [line for line in lines if "Next:" in line and "--lines" in line]
    listing = call_cli(service, *shlex.split(command)[2:]).stdout.splitlines()
    assert listing[0] == "Lines of serialize (acme/reports.py)"
    assert listing[1].split()[-4:] == ["line", "9", "->", "deepcopy"]
    assert "--allow-source" in listing[2]


def test_an_application_that_is_not_recognised_can_be_named(service, installed):
    id = installed[1]
    assert service.summary(id)["application"] == []
    assert "--app PACKAGE" in call_cli(service, "show", id).stdout

    with service.client() as client:
        [own, *_] = client.get(id).summary(app="acme").application
    assert (own.function, own.spends_in.function) == ("serialize", "deepcopy")
    shown = json.loads(call_cli(service, "show", id, "--app", "acme", "--json").stdout)
    assert shown == service.summary(id, app="acme")
    assert "app_not_found" in [warning["code"] for warning in service.summary(id, app="other")["warnings"]]
    assert call_cli(service, "show", id, "--app", "my-shop").returncode == 2
    assert_problem(service.http.get(f"/profiles/{id}/result?app=(a"), 422, "invalid_request", "app")


def test_a_diff_takes_listed_records_and_prefixes(service, installed):
    base, new, tags = installed
    with service.client() as client:
        newest, oldest = client.profiles(tags=tags)
        compared = client.diff(oldest, newest)
        assert compared == client.diff(base[:8], new[:12].upper())
        assert "serialize" in [change.function for change in compared.application]
        assert client.get(base[:8]).profiling_id == base
        with pytest.raises(RequestRefused, match="No profile or batch has the id"):
            client.get(str(uuid.uuid4())[:20])


def test_a_prefix_that_several_ids_have_is_refused(service):
    # Of 17 ids, two begin with the same digit.
    ids = [service.submit(kind="stacks", pid=2**22 + 1) for _ in range(17)]
    firsts = [id[0] for id in ids]
    reply = service.http.delete(f"/profiles/{max(firsts, key=firsts.count)}")

    assert_problem(reply, 422, "invalid_request", "More than one id begins with")
    assert all(service.final(id)["status"] == "failed" for id in ids)


def start_job(processes, modes, *, rank="RANK", size="WORLD_SIZE"):
    """A mode of None is a rank that never started. Gives the job's label, and its ranks."""
    label = f"job={uuid.uuid4().hex}"
    env = {"FLEETPROF_LABELS": label, size: len(modes)}
    ranks = {
        number: processes.target("ranked", mode, env={**env, rank: number}, wait=False)
        for number, mode in enumerate(modes)
        if mode
    }
    for number, process in ranks.items():
        read_line(process)
        for each in [parent := psutil.Process(process.pid), *parent.children()]:
            if modes[number] != "computes":
                wait_for(lambda each=each: each.status() == psutil.STATUS_SLEEPING, "the rank to wait")
    return label, ranks


def test_the_headline_has_the_missing_rank_and_joins_a_rank_to_its_loader(service, processes):
    label, ranks = start_job(processes, ["waits", "waits", None, "loader", "waits"])
    [loader] = psutil.Process(ranks[3].pid).children()
    # This selector leaves the loader out.
    text = call_cli(service, "stacks", "--label", label, "--label", "role=training-rank").stdout
    headline, id = text.splitlines()[0], text.split()[-1]

    assert "rank 2 is not among" in headline
    assert f"rank 3 on alpha waits for its loader, pid {loader.pid}, which is in read_shard" in headline
    assert "├─ rank 3 [odd]: " in text and "└─ ranks 0-1, 4: " in text
    assert service.summary(id, "batches")["missing_ranks"] == [2]
    assert service.summary(id, "batches", label="rank=3")["missing_ranks"] == []

    alone = service.summary(service.capture(kind="stacks", pid=ranks[3].pid)["profiling_id"])
    assert alone["findings"][0]["evidence"]["loader"]["function"] == "read_shard"


def test_ranks_of_mpirun_that_wait_in_different_collectives(service, processes):
    variables = {"rank": "OMPI_COMM_WORLD_RANK", "size": "OMPI_COMM_WORLD_SIZE"}
    label, _ = start_job(processes, ["waits", "barrier", "waits"], **variables)
    text = call_cli(service, "stacks", "--label", label).stdout

    assert text.startswith("Mismatched collectives: rank 1 in barrier")
    assert "Ranks wait in different collectives" in text


def test_repeat_tells_stuck_from_slow_where_the_stacks_are_the_same(service, processes):
    label, ranks = start_job(processes, ["waits", "computes", "downloads"])
    with service.client() as client:
        batch = client.submit_batch("stacks", labels=dict([label.split("=")]), repeat=3, interval=0.2)
        movement = batch.summary().movement

    assert (batch.record.repeat, movement.dumps) == (3, 3)
    assert [(member.pid, member.function) for member in movement.unmoved] == [(ranks[0].pid, "all_reduce")]
    assert {member.place.function: member.wakeups > 0 for member in movement.moved} == {
        "multiply": False,
        "download": True,
    }


def test_repeat_is_within_the_longest_duration(service):
    reply = service.http.post("/profiles", json={"kind": "stacks", "pid": 1, "repeat": 100, "interval": 60})
    assert_problem(reply, 422, "invalid_request", "5940 s")


def test_a_batch_shows_the_deadlocked_threads_of_one_member(service, processes):
    label = f"run={uuid.uuid4().hex}"
    stuck = processes.target("stuck", "rlock", env={"FLEETPROF_LABELS": label})
    processes.target("sleeper", env={"FLEETPROF_LABELS": label})
    text = call_cli(service, "stacks", "--label", label, "--repeat", 2, "--interval", "0.1").stdout

    assert text.startswith(f"In pid {stuck.pid} on alpha: ") and "deadlocked: thread reserve" in text
    assert '(blocked, root): "reserve"' in text and '(blocked, root): "refund"' in text


def test_a_match_takes_the_workers_that_multiprocessing_has_spawned(service, processes):
    marker = uuid.uuid4().hex
    parent = processes.start(
        [sys.executable, "-X", marker, TARGETS / "family.py", "spawn"], stdout=subprocess.PIPE
    )
    worker = int(read_line(parent))
    with service.client() as client:
        listed = {process.pid: process for process in client.processes(match=marker)}
        by_own_command = [process.pid for process in client.processes(match="spawn_main")]

    assert listed.keys() == {parent.pid, worker} and worker in by_own_command
    assert listed[worker].command == f"multiprocessing-child of {listed[parent.pid].command}"
