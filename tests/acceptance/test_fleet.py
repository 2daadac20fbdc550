"""Three nodes, each with a PID namespace of its own."""

import json
import signal
import uuid

import psutil
import pytest

from support.cli import call_cli
from support.processes import TARGETS, read_line, require_root, script
from support.samplers import wait_until_sampling
from support.service import OWN_PID_NAMESPACE, Service
from support.waiting import wait_for
from support.webshop import loaded_gunicorn

NODES = ("node-1", "node-2", "node-3")


@pytest.fixture(scope="module")
def fleet():
    require_root()
    with Service() as service:
        service.start(agent=False)
        for node in NODES:
            service.start_agent(node, "--label", "cluster=test", prefix=OWN_PID_NAMESPACE, wait=False)
        wait_for(lambda: all(map(service.node, NODES)), "the nodes", 90)
        yield service


def agent_of(fleet, node):
    return psutil.Process(fleet.agents[node].pid).children()[0]


def on(fleet, node):
    """A command prefix that runs the command in the node's PID namespace."""
    return ["nsenter", "--target", agent_of(fleet, node).pid, "--pid", "--mount"]


def start_replicas(fleet, processes, options):
    """Starts a replica for each list of options, on each node in turn. Its index is its rank."""
    marker = uuid.uuid4().hex
    started = [
        processes.target(
            "replica", marker, *some, prefix=on(fleet, NODES[rank % 3]), env={"RANK": rank}, wait=False
        )
        for rank, some in enumerate(options)
    ]
    for process in started:
        read_line(process)
    return marker


def cli_json(fleet, *arguments):
    done = call_cli(fleet, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.ci
def test_one_merged_answer_for_gunicorn(fleet, processes):
    with (
        loaded_gunicorn(processes, 1, prefix=on(fleet, "node-1")),
        loaded_gunicorn(processes, 2, prefix=on(fleet, "node-2")),
    ):
        summary = cli_json(fleet, "cpu", "--match", "gunicorn", "-d", "1.5s")
    assert (summary["top"][0]["function"], summary["missing"]) == ("rank_products", [])
    roles = sorted((process["node_id"], process["labels"]["role"]) for process in summary["processes"])
    assert roles == [
        ("node-1", "gunicorn-master"),
        ("node-1", "gunicorn-worker"),
        ("node-2", "gunicorn-master"),
        *[("node-2", "gunicorn-worker")] * 2,
    ]


@pytest.mark.long
def test_one_merged_answer_for_celery(fleet, processes, tmp_path):
    for name in ("broker", "markers"):
        (tmp_path / name).mkdir()
    celery = [
        script("celery"),
        "--workdir",
        TARGETS,
        "-q",
        "-A",
        "webshop.celery",
        "worker",
        "-c",
        2,
        "-l",
        "error",
    ]
    env = {"BROKER_FOLDER": tmp_path / "broker", "MARKER_FOLDER": tmp_path / "markers", "C_FORCE_ROOT": 1}
    processes.start([*on(fleet, "node-3"), *celery, "--without-mingle", "--without-gossip"], env=env)
    wait_for(lambda: len(list((tmp_path / "markers").iterdir())) == 2, "both tasks to run", 90)
    summary = cli_json(fleet, "cpu", "--match", "celery", "-d", "1.5s")
    assert summary["top"][0]["function"] == "rank_products"
    assert sorted(p["labels"]["role"] for p in summary["processes"]) == [
        "celery-master",
        *["celery-worker"] * 2,
    ]


@pytest.mark.ci
def test_the_stuck_one_of_16_is_named(fleet, processes):
    marker = start_replicas(fleet, processes, [["stuck" if rank == 7 else "waits"] for rank in range(16)])
    assert (
        "15 wait in all_reduce; rank 7 on node-2 is in load_batch"
        in call_cli(fleet, "stacks", "--match", marker).stdout
    )
    [outlier] = cli_json(fleet, "stacks", "--match", marker)["outliers"]
    assert (outlier["labels"]["rank"], outlier["function"]) == ("7", "load_batch")
    assert cli_json(fleet, "stacks", "--match", f"{marker} waits")["outliers"] == []
    sample = cli_json(fleet, "stacks", "--match", marker, "--sample", 3, "--dry-run")["items"]
    assert [target["node_id"] for target in sample] == list(NODES)


@pytest.mark.long
@pytest.mark.alone
def test_the_replica_with_an_extra_hot_path_is_named(fleet, processes):
    marker = start_replicas(fleet, processes, [["extra" if rank == 5 else "plain"] for rank in range(8)])
    [outlier] = cli_json(fleet, "cpu", "--match", marker, "-d", "4s")["outliers"]
    assert (outlier["labels"]["rank"], outlier["function"]) == ("5", "recompute_cache")


@pytest.mark.long
def test_no_outlier_is_named_among_equal_busy_replicas(fleet, processes):
    marker = start_replicas(fleet, processes, [["plain"]] * 7)
    assert cli_json(fleet, "cpu", "--match", marker, "-d", "3s")["outliers"] == []


@pytest.mark.long
def test_a_process_that_two_agents_see_is_profiled_once(fleet, processes):
    marker = start_replicas(fleet, processes, [["waits"]] * 3)
    host = fleet.start_agent("host")
    try:
        assert len(cli_json(fleet, "ps", "--match", marker, "--node", "host")["items"]) == 3
        assert [p["node_id"] for p in cli_json(fleet, "ps", "--match", marker)["items"]] == list(NODES)
        assert [p["node_id"] for p in cli_json(fleet, "stacks", "--match", marker)["processes"]] == list(
            NODES
        )
    finally:
        host.terminate()
        host.wait()


@pytest.mark.ci
def test_a_slow_or_dead_node_is_named_beside_the_others_answers(fleet, processes):
    marker = start_replicas(fleet, processes, [["waits"]] * 3)
    agent = agent_of(fleet, "node-3")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        agent.send_signal(number)
        listed = cli_json(fleet, "ps", "--match", marker)
        assert [process["node_id"] for process in listed["items"]] == ["node-1", "node-2"]
        assert [(w["code"], "node-3" in w["detail"]) for w in listed["warnings"]] == [
            ("agent_unreachable", True)
        ]
    record = fleet.capture("batches", kind="stacks", selector={"match": marker})
    assert (record["status"], record["total"], record["complete"]) == ("finished", 2, False)
    assert record["missing_nodes"] == ["node-3"]
    assert "node-3" in call_cli(fleet, "show", record["batch_id"]).stdout
    assert fleet.capture("batches", kind="stacks", selector={"match": marker, "nodes": ["node-[12]"]})[
        "complete"
    ]


def test_captures_on_one_agent_overlap_and_each_names_its_own_function(service, processes):
    check_overlapping_captures(service, processes, ["alpha"], 4)


@pytest.mark.long
def test_50_captures_over_five_agents_overlap_and_each_names_its_own_function(own_service, processes):
    service = own_service.start(agent=False)
    nodes = [f"agent-{number}" for number in range(5)]
    for node in nodes:
        service.start_agent(node, wait=False)
    wait_for(lambda: all(map(service.node, nodes)), "the nodes", 90)
    check_overlapping_captures(service, processes, nodes, 50)


def check_overlapping_captures(service, processes, nodes, count):
    """No capture ends before it is cancelled. How soon they all start is timed in benchmarks/speed."""
    pids = processes.target("planted", count).ready.split()
    ids = [
        service.submit(kind="wall", node_id=nodes[n % len(nodes)], pid=int(pid), duration=300)
        for n, pid in enumerate(pids)
    ]
    for pid in pids:
        wait_until_sampling(int(pid))
    assert {service.http.get(f"/profiles/{id}").json()["status"] for id in ids} == {"running"}
    for id in ids:
        service.http.post(f"/profiles/{id}/cancel").raise_for_status()
    assert all(service.final(id)["has_result"] for id in ids)
    assert [service.summary(id)["top"][0]["function"] for id in ids] == [f"planted_{n}" for n in range(count)]
