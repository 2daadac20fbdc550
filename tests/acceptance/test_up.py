import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from fleetprof import Client
from support.ordinary import as_ordinary_user
from support.processes import TARGETS, clean_environment, is_alive, script
from support.service import run_cli
from support.waiting import wait_for


class Up:
    def __init__(self, processes, folder, *flags):
        self.file = folder / "client.json"
        argv = [script("fleetprof"), "up", "--data-dir", folder, *flags]
        self.process = processes.start(argv, stdout=subprocess.DEVNULL)

    def ready(self):
        wait_for(lambda: self.process.poll() is None and self.file.exists(), "client.json", 90)
        self.saved = json.loads(self.file.read_text())
        return self

    def client(self):
        return Client(self.saved["url"], self.saved["token"])

    def parts(self):
        return psutil.Process(self.process.pid).children()

    def stop(self, number):
        everything = [process.pid for process in psutil.Process(self.process.pid).children(recursive=True)]
        self.process.send_signal(number)
        status = self.process.wait(60)
        wait_for(lambda: not any(map(is_alive, everything)), "every part to end")
        return status


def test_results_survive_each_way_of_stopping_and_nothing_stays_behind(processes, tmp_path):
    # Longer than a socket's path may be.
    folder = tmp_path / ("deep " * 25) / "data"
    pid, ids, saved = processes.target("sleeper").pid, [], []
    for number, status in [(signal.SIGINT, 0), (signal.SIGKILL, -9), (signal.SIGTERM, 0)]:
        (folder / "client.json").unlink(missing_ok=True)
        up = Up(processes, folder).ready()
        saved.append(up.saved)
        with up.client() as client:
            ids.append(client.submit("stacks", pid=pid).wait(60).id)
            assert [client.get(id).summary().threads[0].frames[0].function for id in ids] == ["nap"] * len(
                ids
            )
        assert up.stop(number) == status
    assert saved[0] == saved[1] == saved[2]
    assert not up.file.exists()


def test_it_is_closed_restarts_what_dies_and_runs_beside_another(processes, tmp_path):
    up, other = Up(processes, tmp_path / "one", "--workers", 2), Up(processes, tmp_path / "two", "--no-agent")
    assert up.ready().saved["url"] != other.ready().saved["url"]
    assert (set(up.saved), stat.S_IMODE(up.file.stat().st_mode)) == ({"url", "token", "agent_token"}, 0o600)
    parts = up.parts()
    assert len(parts) == 5
    for part in parts:
        assert up.saved["token"] not in " ".join(part.cmdline())
        listening = {found.laddr.ip for found in part.net_connections() if found.status == "LISTEN"}
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        assert not (listening and "redis" in part.name())
    second = run_cli("up", "--data-dir", tmp_path / "one", env={})
    assert (second.returncode, "Another `fleetprof up`" in second.stderr, up.file.exists()) == (2, True, True)

    with up.client() as client:
        [before] = client.nodes()
        for part in parts:
            part.kill()
        wait_for(lambda: client.nodes()[0].instance != before.instance, "everything to be restarted", 90)
    shown = run_cli(
        "stacks", "--pid", processes.target("sleeper").pid, env={"FLEETPROF_DATA_DIR": tmp_path / "one"}
    )
    assert ("nap" in shown.stdout, "private" in shown.stderr) == (True, False)


def test_what_keeps_it_from_starting_is_named(tmp_path):
    def refusal(*flags, **env):
        done = run_cli("up", "--data-dir", tmp_path, *flags, env=env)
        return done.returncode, done.stderr

    status, message = refusal(PATH="/nowhere")
    assert (status, "apt install redis-server" in message) == (3, True)
    status, message = refusal("--host", "0.0.0.0")
    assert (status, "--insecure" in message) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, message = refusal("--port", taken.getsockname()[1])
    assert (status, "already in use" in message) == (2, True)
    status, message = refusal("--no-agent", FLEETPROF_RETENTION="soon")
    assert (status, "--retention" in message) == (2, True)


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def run_as_ordinary_user(folder, *arguments):
    argv = [*as_ordinary_user(), script("fleetprof"), *arguments]
    env = clean_environment(HOME=folder, TMPDIR=folder, XDG_DATA_HOME=folder)
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=170)


def test_a_command_is_profiled_without_a_service_and_without_root(open_folder):
    done = run_as_ordinary_user(open_folder, "cpu", "-d", "1s", "--", sys.executable, TARGETS / "split.py")
    assert (done.returncode, "* seventy" in done.stdout, "starts a private one" in done.stderr) == (
        0,
        True,
        True,
    ), done
    assert list(open_folder.iterdir()) == []


def test_the_demo_finds_its_three_faults_without_root(open_folder):
    done = run_as_ordinary_user(open_folder, "demo")
    assert done.returncode == 0, done.stdout + done.stderr
    for found in ("slow function: dedupe_customers", "leak: render_receipt", "hang: ask_payment_gateway"):
        assert f"Found the {found}" in done.stdout
    [report] = open_folder.iterdir()
    assert "dedupe_customers" in report.read_text()
    assert [
        p
        for p in psutil.process_iter(["cwd"])
        if p.info["cwd"] and p.info["cwd"].startswith(str(open_folder))
    ] == []
