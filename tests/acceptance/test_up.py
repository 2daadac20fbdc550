import json
import signal
import socket
import stat
import subprocess

import psutil
import pytest

from fleetprof import Client
from support.processes import is_alive, script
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


@pytest.mark.parametrize(
    "signals",
    [
        (signal.SIGKILL, signal.SIGINT),
        pytest.param((signal.SIGINT, signal.SIGTERM, signal.SIGTERM), marks=pytest.mark.long),
    ],
    ids=["killed", "stopped"],
)
def test_results_survive_a_restart_and_no_process_is_left(processes, tmp_path, signals):
    # Longer than a socket's path may be.
    folder = tmp_path / ("deep " * 25) / "data"
    pid, ids, saved = processes.target("sleeper").pid, [], []
    for number in signals:
        (folder / "client.json").unlink(missing_ok=True)
        up = Up(processes, folder).ready()
        saved.append(up.saved)
        with up.client() as client:
            ids.append(client.submit("stacks", pid=pid).wait(60).id)
            assert {client.get(id).summary().threads[0].frames[0].function for id in ids} == {"nap"}
        assert up.stop(number) == (-9 if number == signal.SIGKILL else 0)
    assert saved == [saved[0]] * len(signals)
    assert not up.file.exists()


@pytest.mark.long
def test_up_listens_only_on_loopback_restarts_its_parts_and_runs_beside_another(processes, tmp_path):
    up = Up(processes, tmp_path / "one", "--workers", 2)
    other = Up(processes, tmp_path / "two", "--no-agent", "--workers", 0)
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
    assert "nap" in shown.stdout


@pytest.mark.ci
def test_up_says_why_it_cannot_start(tmp_path):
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
    status, message = refusal("--no-agent", "--workers", 0, FLEETPROF_RETENTION="soon")
    assert (status, "--retention" in message) == (2, True)
