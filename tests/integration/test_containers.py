"""Our Dockerfile and Compose file under a real engine, with the commands of docs/operating.md.

The tests share one deployment, and each leaves it running.
"""

import json
import os
import re
import shutil
import signal

import pytest

from support import base_images
from support.containers import ROOT
from support.manual import code_blocks
from support.podman import Podman
from support.processes import TARGETS, Processes, require, script
from support.waiting import wait_for

# The first run downloads Debian and compiles a Python.
pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

(START,) = code_blocks("Docker Compose")
IN_COMPOSE, _, BACK_UP, RESTORE, *_ = code_blocks("Backups")
SIGN_IN = next(line for line in START.splitlines() if line.startswith("export "))
WITH_MEMORY = "-f docker-compose.yml -f deploy/compose.memory.yml"
CONFINED = ["--network=none", "--user=1234", "--read-only", "--tmpfs=/tmp", "--cap-drop=all"]
# CI leaves out musl, whose Python has to be compiled.
LIBCS = [pytest.param("glibc", marks=pytest.mark.ci), "musl"]


class Deployment:
    def __init__(self, engine, checkout):
        self.engine, self.checkout = engine, checkout

    def shell(self, commands):
        return self.engine.run("sh", "-ec", commands, cwd=self.checkout)

    def cli(self, arguments):
        return self.shell(f"{SIGN_IN}\nfleetprof {arguments}")

    def json(self, arguments):
        return json.loads(self.cli(f"{arguments} --json"))

    def refusal(self, arguments):
        return self.cli(f"{arguments} 2>&1 && exit 1 || true")

    def up(self, files="", flags=""):
        self.shell(f"docker compose {files} up --detach --wait {flags}")
        wait_for(lambda: "It answers" in self.cli("doctor 2>&1 || true"), "the agent", 90, pause=0.5)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    checkout = folder / "checkout"
    # The manual's commands write files, so they run in a copy.
    shutil.copytree(ROOT, checkout, ignore=base_images.NOT_COPIED)
    with Processes() as processes, Podman(processes, folder) as engine:
        (folder / "bin/fleetprof").symlink_to(script("fleetprof"))
        engine.add_base_images()
        made = Deployment(engine, checkout)
        made.shell(START)
        yield made


@pytest.fixture
def start_target(deployment):
    """Runs a target in a container that shares no file with the agent's image. Returns its id and pid."""
    engine, started = deployment.engine, []

    def start(libc, name, *arguments):
        mounts = [f"--volume={TARGETS}:/app:ro"]
        if libc == "musl":
            image, python = engine.image_of(base_images.musl_python()), "/usr/bin/python"
        else:
            image, python = engine.image_of(base_images.debian()), "/usr/local/bin/python"
            mounts.append(f"--volume={base_images.usr_local('python=3.13')}:/usr/local:ro")
        command = [python, f"/app/{name}.py", *arguments]
        started.append(
            id := engine.run("podman", "run", "--detach", *CONFINED, *mounts, image, *command).strip()
        )
        wait_for(lambda: engine.run("podman", "logs", id), "the target", pause=0.2)
        return id, engine.inspect(id)["State"]["Pid"]

    yield start
    if started:
        engine.run("podman", "rm", "--force", "--time=0", *started)
    assert "Traceback" not in deployment.shell("docker compose logs")


def top_of(result):
    return result["top"][0]["function"]


def online_workers(deployment):
    """The newest first. One that was replaced while Redis was away couldn't sign off, and is listed still."""
    online = [worker for worker in deployment.json("workers")["items"] if worker["status"] == "online"]
    return [worker["id"] for worker in sorted(online, key=lambda worker: worker["started_at"], reverse=True)]


@pytest.mark.parametrize("libc", LIBCS)
def test_it_names_the_planted_function_in_another_container(deployment, start_target, libc):
    id, pid = start_target(libc, "split")
    (listed,) = deployment.json(f"ps --label container={id[:12]}")["items"]
    assert (listed["pid"], listed["user"]) == (pid, "1234")
    assert ("/ld-musl-" in deployment.shell(f"cat /proc/{pid}/maps")) == (libc == "musl")

    profile = deployment.json(f"cpu --pid {pid} -d 3")
    assert (top_of(profile), profile["quality"]["sampler"]) == ("seventy", "builtin")
    assert profile["top"][0]["self_share"] == pytest.approx(0.7, abs=0.12)
    # Perf events are refused here, and on a crowded machine the budget of pauses allows 10 samples a second.
    assert top_of(deployment.json(f"cpu --pid {pid} -d 12 --native")) == "seventy"
    assert "/app/split.py" in deployment.cli(f"stacks --label container={id[:12]}")
    assert "kind_not_allowed" in deployment.refusal(f"memory --pid {pid} -d 1")


@pytest.mark.ci
def test_native_frames_come_from_the_other_containers_libraries(deployment, start_target):
    _, pid = start_target("glibc", "compressing")
    stacks = deployment.cli(f"cpu --pid {pid} -d 2 --native --format collapsed")

    assert re.search(r"squeeze .*;deflate \(/usr/local/lib/libz\.so", stacks)


@pytest.mark.parametrize("libc", LIBCS)
def test_a_census_names_the_holder(deployment, start_target, libc):
    _, pid = start_target(libc, "leaker", "leak")

    assert "kept" in deployment.json(f"heap --pid {pid}")["findings"][0]["detail"]


def test_a_recorder_says_how_a_container_died(deployment, start_target):
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    require(kernel >= (6, 15), "Linux 6.15, which keeps an exit status after the engine has collected it")
    (deployment.checkout / "record.yml").write_text(
        'services: {agent: {environment: {FLEETPROF_ALLOW_RECORDING: "true"}}}'
    )
    deployment.up("-f docker-compose.yml -f record.yml")
    id, _ = start_target("glibc", "split")
    selector = f"--label container={id[:12]}"
    deployment.cli(f"recorders add last-words {selector}")
    wait_for(lambda: (deployment.json(f"ps {selector}")["items"][0]["recorded_seconds"] or 0) > 2, "the past")
    deployment.engine.run("podman", "kill", id)

    (death,) = wait_for(lambda: deployment.json("list --tag recorder=last-words")["items"], "its last words")
    shown = deployment.cli(f"show {death['profiling_id']}")
    assert "seventy" in shown
    assert "SIGKILL" in shown


@pytest.mark.ci
def test_memory_profiles_and_stopping_the_agent_during_one(deployment, start_target):
    deployment.up(WITH_MEMORY)
    id, pid = start_target("glibc", "leaker", "leak")
    assert top_of(deployment.json(f"memory --pid {pid} -d 1 --leaks")) == "leak"

    running = deployment.cli(f"memory --pid {pid} -d 5m --leaks --no-wait").strip()
    wait_for(lambda: re.search(r"w-s .*\(deleted\)", deployment.shell(f"cat /proc/{pid}/maps")), "tracing")
    deployment.shell(f"docker compose {WITH_MEMORY} stop agent")
    assert "stopped_early" in {warning["code"] for warning in deployment.json(f"show {running}")["warnings"]}
    assert deployment.engine.inspect(id)["State"]["Running"]
    assert "TracerPid:\t0\n" in deployment.shell(f"cat /proc/{pid}/status")
    deployment.up()


def test_a_memory_profile_of_a_musl_target_is_refused(deployment, start_target):
    deployment.up(WITH_MEMORY)
    _, pid = start_target("musl", "split")
    assert "musl" in deployment.refusal(f"memory --pid {pid} -d 1")
    deployment.up()


@pytest.mark.ci
def test_results_outlive_the_containers_and_return_from_a_backup(deployment, start_target):
    _, pid = start_target("glibc", "sleeper")
    before = deployment.json(f"stacks --pid {pid}")
    deployment.shell(IN_COMPOSE + BACK_UP)
    after = deployment.json(f"stacks --pid {pid}")

    (old_worker, *_) = online_workers(deployment)
    deployment.shell("docker compose stop")
    ids = deployment.shell("docker compose ps --all --quiet").split()
    statuses = [deployment.engine.inspect(id)["State"]["ExitCode"] for id in ids]
    assert len(statuses) == 4 and 128 + signal.SIGKILL not in statuses

    deployment.shell("docker compose down")
    deployment.up(flags="--scale worker=3")
    assert old_worker not in {worker["id"] for worker in deployment.json("workers")["items"]}
    wait_for(lambda: len(online_workers(deployment)) == 3, "three workers")
    assert deployment.json(f"show {after['profiling_id']}") == after

    deployment.shell(IN_COMPOSE + RESTORE + "docker compose restart redis")
    deployment.up()
    assert deployment.json(f"show {before['profiling_id']}") == before
    assert "not_found" in deployment.refusal(f"show {after['profiling_id']}")
    assert deployment.json(f"stacks --pid {pid}")["threads"]
