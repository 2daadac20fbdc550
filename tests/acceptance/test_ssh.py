"""`--ssh`, through four real servers. Their disks are read-only, and their user has nothing of ours."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from support.native import compile_chain
from support.processes import Processes, read_line
from support.pythons import python_of
from support.sandbox import HOME, USER, Sandbox, require_debian
from support.ssh_hosts import start_ranks, start_ssh_hosts
from support.waiting import wait_for


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Processes() as processes:
        made = Sandbox(processes, tmp_path_factory.mktemp("ssh"))
        made.hosts = start_ssh_hosts(made, 4)
        yield made


@pytest.fixture
def hosts(sandbox):
    """What a test starts on them ends with it."""
    with Processes() as processes:
        for host in sandbox.hosts.values():
            host.processes = processes
        yield sandbox.hosts


def probes_on(host):
    return [command for command in host.commands() if "fleetprof_workers" in command]


def test_one_command_names_the_stuck_rank_of_16_and_the_host_that_is_down(sandbox, hosts):
    start_ranks(hosts, 16, stuck=6)
    sandbox.write("/run/hosts.txt", "\ufeff# spare\r\nnode4 slots=8\r\n\r\ndown\r\n")
    answer = sandbox.cli(
        "stacks", "--ssh", "node[1-3]", "--ssh", "/run/hosts.txt", "--match", "replica"
    ).stdout

    assert "15 wait in all_reduce; rank 6 on node3 is in load_batch" in answer
    assert "No result from down. host_unreachable: down can't be reached" in " ".join(answer.split())
    assert "Connection refused" in " ".join(answer.split())
    # The next step goes to that host again.
    step = next(line for line in answer.splitlines() if line.startswith("Next: "))
    assert "--ssh node3" in step
    assert "load_batch" in sandbox.run(*shlex.split(step)[1:], "--interval", "0.05").stdout
    wait_for(lambda: not any(map(probes_on, hosts.values())), "the probes to end")
    assert list(sandbox.path(HOME).iterdir()) == []


@pytest.mark.ci
def test_the_outlier_among_the_hosts_is_named(sandbox, hosts):
    for name, host in hosts.items():
        host.target("replica", "stuck" if name == "node2" else "waits")
    summary = json.loads(sandbox.cli("wall", "--ssh", "node[1-4]", "-d", "0.5", "--json").stdout)

    assert sorted(process["node_id"] for process in summary["processes"]) == list(hosts)
    assert [outlier["node_id"] for outlier in summary["outliers"]] == ["node2"]
    assert "load_batch" in sandbox.run(*shlex.split(summary["outliers"][0]["next_command"])).stdout


@pytest.mark.ci
def test_python_3_10_that_is_only_running_will_do_and_secrets_are_masked_there(sandbox, hosts):
    """The login prints, and its PATH has no Python. A copy of the connection shows what leaves the host."""
    host = hosts["node1"]
    host.target("sleeper", "--api-key", "hunter2", python=python_of("3.10"), user=[])
    sandbox.run("sh", "-ec", "mkdir /run/few; for p in sh readlink; do ln -s /usr/bin/$p /run/few; done")
    far = 'echo "Welcome"; printf "no line end"; PATH=/run/few'
    through = f'/run/bin/ssh "${{@:1:$#-1}}" \'{far};\' "${{@: -1}}"'
    tee = f"#!/bin/bash\nset -o pipefail\n{through} | tee -a /run/sent\n"
    sandbox.write("/run/tee/ssh", tee, 0o755)
    env = {"PATH": f"/run/tee:{sandbox.environment['PATH']}"}

    assert "nap" in sandbox.cli("wall", "--ssh", "root@node1", "-d", "0.3", env=env).stdout
    sent = sandbox.path("/run/sent").read_text()
    assert ("cpython-310" in sent, "--api-key ***" in sent, "hunter2" in sent) == (True, True, False)
    # The ordinary user may not run root's Python.
    done = sandbox.cli("stacks", "--ssh", "node1", env=env, check=False)
    assert (done.returncode, "node1 has no Python 3.10 or later" in done.stderr) == (1, True), done.stderr


@pytest.mark.ci
def test_another_users_process_needs_sudo(sandbox, hosts):
    require_debian("bin/sudo")
    hosts["node1"].target("sleeper", user=[])
    sandbox.write("/etc/pam.d/sudo", "account required pam_permit.so\nsession required pam_permit.so\n")
    stacks = ["stacks", "--ssh", "node1", "--match", "sleeper"]

    assert "Give --sudo" in sandbox.cli(*stacks, check=False).stderr
    sandbox.write("/etc/sudoers", f"{USER} ALL=(ALL) ALL\n", 0o440)
    refused = sandbox.cli(*stacks, "--sudo", check=False).stderr
    assert "a password is required" in refused and "sudo -n true" in refused
    sandbox.write("/etc/sudoers", f"{USER} ALL=(ALL) NOPASSWD: ALL\n", 0o440)
    assert "nap" in sandbox.cli(*stacks, "--sudo").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.ci)])
def test_the_probe_ends_with_the_command_and_ctrl_c_keeps_the_samples(sandbox, hosts, number):
    host = hosts["node2"]
    host.target("replica", "paced")
    # As at a terminal, the signal goes to the whole process group.
    argv = ["setsid", "sh", "-c", "echo $$; exec fleetprof cpu --ssh node2 -d 5m"]
    command = sandbox.start(*argv, env=sandbox.environment, stdout=subprocess.PIPE, bufsize=0)
    group = read_line(command)
    wait_for(lambda: any(re.fullmatch(r"fp-read-\d+", name) for name in host.names()), "sampling")
    sandbox.run("kill", f"-{number}", "--", f"-{group}")

    if number == signal.SIGINT:
        assert b"The capture was cancelled after" in b" ".join(command.stdout.read().split())
    wait_for(lambda: not probes_on(host), "the probe to end")


@pytest.mark.ci
def test_a_census_borrows_the_targets_numpy_and_otherwise_says_what_is_missing(sandbox, hosts):
    code = "import numpy, time; HELD = [bytes(9999) for _ in range(999)]; print(flush=True); time.sleep(999)"
    read_line(hosts["node3"].start(sys.executable, "-c", code, stdout=subprocess.PIPE, bufsize=0))
    assert "__main__.HELD" in sandbox.cli("heap", "--ssh", "root@node3").stdout

    hosts["node4"].target("sleeper")
    sandbox.run(
        "sh", "-c", "mount -t tmpfs tmpfs /usr/lib/python3/dist-packages || true", enter=hosts["node4"]
    )
    assert "needs NumPy 2 on node4" in sandbox.cli("heap", "--ssh", "node4", check=False).stderr
    assert "needs memray and gdb" in sandbox.cli("memory", "--ssh", "node4", check=False).stderr


def test_native_frames_come_from_a_host_and_are_named_here(sandbox, hosts, tmp_path):
    """The host has libdw, but no demangler."""
    library = compile_chain(tmp_path, "-Dtake=_ZN4shop4takeEv")
    shutil.copy(library, sandbox.path("/run/libchain.so"))
    hosts["node1"].target("native_chain", "/run/libchain.so", "hang")
    stacks = partial(sandbox.cli, "stacks", "--ssh", "node1", "--match", "native_chain", "--native")

    assert "outer (libchain.so)" in wait_for(
        lambda: "called from shop::take" in (o := stacks().stdout) and o, "its wait"
    )
