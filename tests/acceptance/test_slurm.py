"""`--slurm`, under Debian's Slurm with two nodes."""

import json
import shlex

import pytest

from support.processes import Processes
from support.sandbox import AS_USER, HOME, SHARED_TARGETS, SYSTEM_PYTHON, Sandbox
from support.slurm import start_slurm
from support.waiting import wait_for

pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Processes() as processes:
        sandbox = Sandbox(processes, tmp_path_factory.mktemp("slurm"))
        sandbox.hosts = start_slurm(sandbox, ["n1", "n2"])
        yield sandbox


def submit(cluster, ranks, stuck, *flags):
    role = f'$([ "$SLURM_PROCID" = {stuck} ] && echo stuck || echo waits)'
    job = f"srun sh -c 'exec {SYSTEM_PYTHON} {SHARED_TARGETS}/replica.py {role}'"
    sbatch = [
        "sbatch",
        "--parsable",
        "--nodes=2",
        f"--ntasks-per-node={ranks // 2}",
        f"--chdir={HOME}",
        "--mem=10",
        *flags,
    ]
    return cluster.run(*AS_USER, *sbatch, "--wrap", job).stdout.strip()


def wait_for_ranks(cluster, job, ranks):
    output = cluster.path(f"{HOME}/slurm-{job}.out")
    wait_for(lambda: output.exists() and output.read_text().count("ready") == ranks, "the ranks", 40)


def test_the_stuck_rank_of_a_job_is_named_and_its_neighbour_is_left_out(cluster):
    job, neighbour = submit(cluster, 16, 11), submit(cluster, 2, 0)
    wait_for_ranks(cluster, job, 16)
    wait_for_ranks(cluster, neighbour, 2)
    answer = cluster.cli_as_user("stacks", "--slurm", job).stdout

    assert "15 wait in all_reduce; rank 11 on n2 is in load_batch" in answer
    step = next(line for line in answer.splitlines() if line.startswith("Next: "))
    assert "load_batch" in cluster.cli_as_user(*shlex.split(step)[2:], "--interval", "0.05").stdout
    listed = json.loads(cluster.cli_as_user("ps", "--slurm", neighbour, "--json").stdout)["items"]
    assert [(each["node_id"], each["labels"]["rank"]) for each in listed] == [("n1", "0"), ("n2", "1")]
    # The probes were steps of the job, which is still running, and they have ended.
    wait_for(lambda: "fleetprof" not in cluster.run("squeue", "--steps").stdout, "the steps to end")
    assert cluster.run("squeue", "-h", f"--jobs={job}", "--format=%T").stdout.strip() == "RUNNING"


def test_a_job_that_does_not_run_says_so(cluster):
    held = submit(cluster, 2, 0, "--hold")
    assert (
        f"Slurm job {held} is pending" in cluster.cli_as_user("stacks", "--slurm", held, check=False).stderr
    )
    assert "Invalid job id" in cluster.cli_as_user("stacks", "--slurm", 999, check=False).stderr
