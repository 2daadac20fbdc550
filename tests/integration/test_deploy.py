"""The deployment files, as far as they can be run without Docker, Kubernetes or a running systemd."""

import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import yaml

from fleetprof import Client, FleetprofError
from support import deployments
from support.containers import ROOT, Host
from support.networks import two_hosts
from support.ordinary import as_ordinary_user
from support.processes import (
    Processes,
    descendants_named,
    is_alive,
    read_line,
    require_program,
    require_root,
    script,
)
from support.tracing import evaluate, start_leaker, tracer_of
from support.waiting import wait_for

SECRETS = {
    f"FLEETPROF_{name}": f"a-{name.lower()}" for name in ("REDIS_PASSWORD", "ADMIN_TOKEN", "AGENT_TOKEN")
}
IN_A_CONTAINER = ["unshare", "--pid", "--mount", "--net", "--fork", "--mount-proc", "--kill-child"]
IN_A_CONTAINER += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def host(tmp_path):
    require_root()
    # A new network namespace, in which the ports that the files name are free.
    with two_hosts(), Processes() as processes:
        made = Host(tmp_path, processes, ["redis", "api", "fleetprof-redis", "fleetprof-api"])
        yield made
        # pytest shows it if the test has failed.
        print(made.logs())
        assert "Traceback" not in made.logs()


@pytest.fixture
def contained_leaker(host, processes):
    """Another user's process in its own namespaces. Returns the process and its pid on the host."""
    leaker = start_leaker(processes, "leak", prefix=[*IN_A_CONTAINER, *as_ordinary_user()])
    return leaker, psutil.Process(leaker.pid).children()[0].pid


def add_dead_proxy(containers):
    """As an engine adds the host's variables. Nothing listens there, in the test's own network namespace."""
    names = ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy")
    added = {**dict.fromkeys(names, "http://127.0.0.1:3128"), "no_proxy": "example.com"}
    added |= {name.upper(): value for name, value in added.items()}
    for container in containers.values():
        container.environment = added | container.environment


def start_all(host, containers):
    return {name: host.start(name, container) for name, container in containers.items()}


def assert_healthy(host, containers, started):
    """Call this once the node is online. Most checks start a Python, so polling them earlier is costly."""
    for name in ("redis", "api", "worker", "agent"):

        def is_healthy(name=name):
            assert started[name].poll() is None, host.logs()
            return host.is_healthy(containers[name])

        wait_for(is_healthy, f"the health check of {name}", 90)


def wait_for_node(client, node_id):
    def is_online():
        with suppress(FleetprofError):
            return any((node.node_id, node.status) == (node_id, "online") for node in client.nodes())
        return False

    wait_for(is_online, f"node {node_id}", 90)


def assert_profiles(client, node_id, pid, *, memory):
    job = client.submit("wall", node_id=node_id, pid=pid, duration=0.5, native=True)
    job.wait(timeout=90)
    # These warnings would mean that the agent couldn't enter the target's PID namespace.
    assert not {warning.code for warning in job.record.warnings} & {"native_unavailable", "gil_only"}
    assert job.summary().samples
    job = client.submit("memory", node_id=node_id, pid=pid, duration=0.5, leaks=True)
    if memory:
        job.wait(timeout=90)
        assert job.summary().top[0].function == "leak"
    else:
        with pytest.raises(FleetprofError, match="allow-memory"):
            job.wait(timeout=90)


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_for_a_secret(missing):
    done = deployments.compose_config({name: value for name, value in SECRETS.items() if name != missing})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


@pytest.mark.ci
def test_the_compose_services_work_together(host, contained_leaker):
    require_program("gdb")
    leaker, pid = contained_leaker
    containers = deployments.from_compose(SECRETS, "deploy/compose.memory.yml")
    add_dead_proxy(containers)
    started = start_all(host, containers)

    with Client("http://127.0.0.1:8470", SECRETS["FLEETPROF_ADMIN_TOKEN"]) as client:
        wait_for_node(client, socket.gethostname())
        assert_healthy(host, containers, started)
        with socket.create_connection(("127.0.0.1", 6379)) as connection:
            connection.sendall(b"PING\r\n")
            assert connection.recv(100).startswith(b"-NOAUTH")
        assert_profiles(client, socket.gethostname(), pid, memory=True)

        # If the agent crashes while gdb runs, the container exits only after all its processes have ended.
        client.submit("memory", pid=pid, duration=60)
        first = psutil.Process(started["agent"].pid)
        wait_for(lambda: descendants_named(first.pid, "gdb"), "gdb")
        agent, *others = first.children(recursive=True)
        agent.kill()
        assert started["agent"].wait(60) == 128 + signal.SIGKILL
        assert not any(is_alive(other.pid) for other in others)
        assert (tracer_of(pid), evaluate(leaker, "1 + 1")) == (0, 2)

    for name in ("worker", "api", "redis"):
        started[name].terminate()
        assert started[name].wait(60) in (0, -signal.SIGTERM)
        assert not host.is_healthy(containers[name])
    assert not host.is_healthy(containers["agent"])


@pytest.mark.long
def test_the_kubernetes_pods_and_the_systemd_unit_work_together(host, contained_leaker, tmp_path):
    require_program("gdb")
    require_program("openssl")
    _, pid = contained_leaker
    secrets = tmp_path / "secrets"
    subprocess.run([ROOT / "deploy" / "make-secrets", secrets], check=True)
    assert {file.stat().st_mode & 0o077 for file in secrets.iterdir()} == {0}
    containers = deployments.from_kubernetes(secrets)
    add_dead_proxy(containers)
    started = start_all(host, containers)

    token = (secrets / "admin-token").read_text()
    with Client("https://localhost:8470", token, ca_file=secrets / "ca.crt") as client:
        wait_for_node(client, "node-1")
        assert_healthy(host, containers, started)
        assert_profiles(client, "node-1", pid, memory=False)
        started["agent"].terminate()
        assert started["agent"].wait(60) == 0

        host.start("unit", deployments.from_systemd(secrets, "memory.conf"))
        wait_for_node(client, socket.gethostname())
        assert_profiles(client, socket.gethostname(), pid, memory=True)


def test_all_deployments_give_the_agent_the_same_capabilities():
    for flags, overrides, drop_ins in (
        ([], [], []),
        (["--set=agent.memory=true"], ["deploy/compose.memory.yml"], ["memory.conf"]),
    ):
        (container,) = deployments.agent_pod(*flags)["spec"]["containers"]
        unit = deployments.unit_settings("fleetprof-agent.service", *drop_ins)["CapabilityBoundingSet"]
        compose = deployments.from_compose(SECRETS, *overrides)["agent"].capabilities
        assert set(compose) == {name.removeprefix("CAP_") for name in unit}
        assert ("SYS_ADMIN" in compose) == ("SYS_CHROOT" in compose) == bool(overrides)
        assert set(container["securityContext"]["capabilities"]["add"]) == set(compose)


def test_all_deployments_give_the_agent_a_state_folder_that_outlives_it():
    folder = "/var/lib/fleetprof-agent"
    unit = deployments.unit_settings("fleetprof-agent.service")
    assert f"FLEETPROF_STATE_DIR={folder}" in unit["Environment"]
    assert unit["StateDirectory"] == [folder.removeprefix("/var/lib/")]

    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["agent"]
    assert service["environment"]["FLEETPROF_STATE_DIR"] == folder
    assert f"agent-state:{folder}" in service["volumes"]

    pod = deployments.agent_pod()["spec"]
    assert {"name": "FLEETPROF_STATE_DIR", "value": folder} in pod["containers"][0]["env"]
    assert {"name": "state", "mountPath": folder} in pod["containers"][0]["volumeMounts"]
    assert {"name": "state", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}} in pod["volumes"]


def test_the_unit_signals_only_the_agent():
    unit = deployments.unit_settings("fleetprof-agent.service")
    assert (unit["KillMode"], unit["OOMPolicy"]) == (["process"], ["continue"])


def test_systemd_accepts_the_unit_and_its_drop_in(tmp_path):
    analyze, name = require_program("systemd-analyze"), "fleetprof-agent.service"
    text = (ROOT / "deploy" / "systemd" / name).read_text()
    # systemd-analyze checks that the program exists.
    program = deployments.unit_settings(name)["ExecStart"][0]
    (tmp_path / name).write_text(text.replace(program, script("fleetprof-agent")))
    (tmp_path / f"{name}.d").mkdir()
    shutil.copy(ROOT / "deploy" / "systemd" / "memory.conf", tmp_path / f"{name}.d")
    done = subprocess.run([analyze, "verify", tmp_path / name], capture_output=True, text=True)
    assert (done.returncode, "fleetprof" in done.stderr) == (0, False), done.stderr


def test_outlast_signals_only_its_command_and_waits_for_its_orphans(processes):
    command = 'exec 3<&0; trap "exit 7" TERM; setsid cat <&3 & echo $$; wait'
    argv = [sys.executable, ROOT / "deploy" / "outlast", "sh", "-c", command]
    outlast = processes.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    shell = int(read_line(outlast))
    outlast.terminate()
    wait_for(lambda: not is_alive(shell), "the command to end")
    outlast.terminate()
    outlast.stdin.write(b"still here\n")
    assert (read_line(outlast), outlast.poll()) == ("still here", None)
    outlast.stdin.close()
    assert outlast.wait(30) == 7


def test_make_secrets_tells_addresses_from_names(tmp_path):
    openssl = require_program("openssl")

    def make(*names):
        return subprocess.run(
            [ROOT / "deploy" / "make-secrets", tmp_path, *names], capture_output=True, text=True
        )

    assert make("192.0.2.7", "[2001:db8::7]", "7.example.com").returncode == 0
    argv = [openssl, "x509", "-in", tmp_path / "api.crt", "-noout", "-ext", "subjectAltName"]
    names = subprocess.check_output(argv, text=True).strip().split(", ")[-3:]
    assert names == ["IP Address:192.0.2.7", "IP Address:2001:DB8:0:0:0:0:0:7", "DNS:7.example.com"]
    assert make("192.0.2.7").returncode == 0
    for name, words in (
        ("192.0.2.8", "Delete it"),
        ("host:8470", "its port"),
        ("https://host", "not a host"),
    ):
        done = make(name)
        assert (done.returncode, words in done.stderr) == (2, True)
