"""`--docker`, under Podman. The containers have no capabilities, no network and no writable disk."""

import json
import shlex

import pytest

from support import base_images
from support.podman import Podman
from support.processes import Processes, script
from support.waiting import wait_for

pytestmark = [pytest.mark.ci, pytest.mark.timeout(600)]

CONFINED = ["--network=none", "--read-only", "--read-only-tmpfs=false", "--cap-drop=all", "--memory=400m"]
RANKS = f"""for rank in {" ".join(map(str, range(16)))}; do
  RANK=$rank python3 /app/replica.py $([ $rank = 9 ] && echo stuck || echo waits) &
done; wait"""
# As gunicorn's --user does. The kernel then lets only CAP_SYS_PTRACE read the process.
DROPS_ROOT = "import os, runpy; os.setgid(77); os.setuid(77); runpy.run_path('/app/replica.py')"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    with Processes() as processes, Podman(processes, folder) as engine:
        (folder / "bin/docker").unlink()
        (folder / "bin/fleetprof").symlink_to(script("fleetprof"))
        engine.environment["FLEETPROF_DATA_DIR"] = folder / "data"
        yield engine


def start(engine, name, *command, with_shell=True, flags=("--user=1234",), ready=1):
    image = engine.image_of(base_images.small_python(with_shell=with_shell))
    engine.run("podman", "run", "--detach", f"--name={name}", *CONFINED, *flags, image, *command)
    wait_for(lambda: engine.run("podman", "logs", name).count("ready") == ready, name, 60, 0.2)


def cli(engine, arguments):
    return engine.run("sh", "-c", f"fleetprof {arguments} 2>&1", check=False)


def test_the_stuck_rank_in_a_container_is_named(engine):
    start(engine, "job", "sh", "-c", RANKS, ready=16)
    answer = cli(engine, "stacks --docker job")
    assert "15 wait in all_reduce; rank 9 " in answer and "is in load_batch" in answer
    step = next(line for line in answer.splitlines() if line.startswith("Next: "))
    assert "load_batch" in cli(engine, shlex.join([*shlex.split(step)[2:], "--interval", "0.05"]))
    wait_for(lambda: "fleetprof" not in engine.run("podman", "top", "job", "args"), "the probe to end")


def test_an_image_without_a_shell_needs_nothing_more(engine):
    start(engine, "bare", "/usr/bin/python3", "/app/replica.py", with_shell=False)
    assert json.loads(cli(engine, "cpu --docker bare -d 0.5 --json"))["top"][0]["function"] in (
        "parse",
        "price",
        "render",
    )


def test_a_side_container_is_used_only_with_consent_and_is_removed(engine):
    flags = ["--cap-add=setuid,setgid"]
    start(engine, "web", "/usr/bin/python3", "-c", DROPS_ROOT, "stuck", with_shell=False, flags=flags)
    refused = cli(engine, "stacks --docker web")
    assert "permission_denied" in refused and "With --yes" in refused

    assert "load_batch" in cli(engine, "stacks --docker web --yes")
    assert "load_batch" in cli(engine, "stacks --docker web --pid 1 --yes")
    names = ["podman", "ps", "--all", "--format={{.Names}}"]
    wait_for(lambda: set(engine.run(*names).split()) <= {"job", "bare", "web"}, "the side container to go")


def test_a_container_near_its_memory_limit_is_left_alone(engine):
    start(engine, "full", "python3", "/app/replica.py", "stuck", flags=["--memory=48m"])
    assert "is free under the memory limit" in " ".join(cli(engine, "stacks --docker full").split())
    assert engine.inspect("full")["State"]["Running"]
    engine.run("podman", "rm", "--force", "--time=0", "full")


def test_a_name_that_no_engine_knows(engine):
    assert "no such container" in cli(engine, "stacks --docker nothing").lower()
