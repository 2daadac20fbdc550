import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from support.cli import call_cli
from support.processes import TARGETS, clean_environment, read_line, require_program, script
from support.service import AGENT_TOKEN
from support.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(service, folder, *argv):
    env = clean_environment(**service.environment, NO_PROXY="*")
    return subprocess.run(
        list(map(str, argv)), cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )


def test_nightly(service, processes, tmp_path):
    require_program("jq")
    marker = f'a "b" {uuid.uuid4().hex}'
    failed = run(service, tmp_path, EXAMPLES / "nightly.sh", marker, 1)
    assert (failed.returncode, "no_match" in failed.stderr) == (1, True)
    processes.target("replica", marker, favoured=True)
    first, second = (run(service, tmp_path, EXAMPLES / "nightly.sh", marker, 0.5) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "price" in first.stdout and "price" in next(tmp_path.glob("nightly-*.html")).read_text()
    assert ("inconclusive" in first.stdout.lower(), "inconclusive" in second.stdout.lower()) == (False, True)


@pytest.mark.long
def test_canary(service, processes, tmp_path):
    stable, canary = (f"track={uuid.uuid4().hex}" for _ in range(2))
    processes.target("replica", env={"FLEETPROF_LABELS": stable})
    processes.target("replica", "extra", env={"FLEETPROF_LABELS": canary})
    done = run(service, tmp_path, sys.executable, EXAMPLES / "canary.py", stable, canary, "--seconds", 3)
    assert (done.returncode, "recompute_cache" in done.stdout) == (4, True), done.stdout + done.stderr
    assert (tmp_path / "canary.html").exists()


@pytest.mark.long
def test_a_hung_training_job(own_service, processes, tmp_path):
    service = own_service.start(agent=False)
    (tmp_path / "client.json").write_text(json.dumps({"url": service.url, "agent_token": AGENT_TOKEN}))
    job = uuid.uuid4().int % 10**9
    env = {
        "PATH": f"{Path(script('fleetprof')).parent}:{os.environ['PATH']}",
        "FLEETPROF_DATA_DIR": tmp_path,
        "FLEETPROF_HOST": "127.0.0.1",
        "SLURM_JOB_ID": job,
    }
    for rank in range(3):
        argv = [
            EXAMPLES / "training-node.sh",
            sys.executable,
            TARGETS / "replica.py",
            "stuck" if rank == 1 else "waits",
        ]
        node = {"FLEETPROF_NODE_ID": f"gpu-{rank}", "RANK": rank}
        started = processes.start(argv, env={**env, **node}, stdout=subprocess.PIPE, bufsize=0)
        read_line(started)
    wait_for(lambda: all(service.node(f"gpu-{rank}") for rank in range(3)), "the agents", 90)
    selector = ["--label", "role=training-rank", "--label", f"slurm_job={job}"]
    shown = call_cli(service, "stacks", *selector, "--repeat", 3, "--interval", "0.1").stdout
    assert "2 wait in all_reduce; rank 1 on " in shown and "3 of 3 processes haven't moved" in shown
