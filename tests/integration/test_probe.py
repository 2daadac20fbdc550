"""The probe as it is sent to a host, and what the command line makes of a far side that misbehaves."""

import base64
import json
import marshal
import shlex
import subprocess
import sys
import zlib
from types import SimpleNamespace

import pytest

from fleetprof.cli.direct import connection
from fleetprof.cli.reach.bundle import bundle_for
from fleetprof.common.masking.text import mask, mask_command
from fleetprof.profile.result import PROFILE_JSON
from support.cli import call_cli
from support.profiles import shop
from support.pythons import python_of, versions
from support.secret_texts import HARMLESS, WITH_SECRETS

# The far side of `ssh` is this machine.
LOCAL_SSH = 'for last; do :; done; exec sh -c "$last"'


@pytest.fixture
def over(tmp_path):
    """Runs a command whose `ssh` is the given shell script."""

    def call(ssh, *arguments):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\n{ssh}\n")
        (tmp_path / "ssh").chmod(0o755)
        environment = {"FLEETPROF_DATA_DIR": tmp_path / "data", "PATH": f"{tmp_path}:/usr/bin:/bin"}
        call.environment = environment
        return call_cli(SimpleNamespace(environment=environment), *arguments, "--ssh", "far")

    return call


def run_in_bundle(version, code, given=None):
    """With nothing but the bundle and the standard library. Returns the JSON that the code prints."""
    loader, files = marshal.loads(zlib.decompress(marshal.loads(bundle_for("", with_census=True))))
    files["fleetprof/trial.py"] = f"FILES = {list(files)!r}\nGIVEN = {given!r}\n{code}".encode()
    boot = "import marshal,sys;BUNDLE=sys.stdin.buffer.read();exec(marshal.loads(BUNDLE)[0])"
    argv = [python_of(version), "-I", "-S", "-c", boot, "fleetprof.trial"]
    done = subprocess.run(argv, input=marshal.dumps((loader, files), 4), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_all_of_the_probe_imports_on_the_oldest_python():
    code = """
import json
names = [file[:-3].removesuffix("/__init__").replace("/", ".") for file in FILES if file.endswith(".py")]
needs_numpy = (".cpython.heap.", ".heap.reader")
names = [name for name in names if ".probe" in name and not any(part in name for part in needs_numpy)]
print(json.dumps([__import__(name) and name for name in names]))
"""
    assert "fleetprof_workers.probe.server" in run_in_bundle("3.10", code)


def test_python_3_10_masks_as_later_ones_do():
    """It has no possessive repeats. Without them, the long texts would take minutes."""
    texts = [
        *(text for text, _ in WITH_SECRETS),
        *HARMLESS,
        "a" * 20_000,
        'x="' + "\\" * 20_000,
        "a." * 10_000,
    ]
    code = """
import json
from fleetprof.common.masking.text import mask, mask_command
print(json.dumps([[mask(text), mask_command(text.split())] for text in GIVEN]))
"""
    assert run_in_bundle("3.10", code, texts) == [[mask(text), mask_command(text.split())] for text in texts]


@pytest.mark.parametrize("version", versions("3.10", free_threaded=True))
def test_each_python_runs_the_probe(over, processes, version):
    pid = processes.target("sleeper").pid
    done = over(LOCAL_SSH, "wall", "--pid", pid, "-d", "0.2", "-s", "--python", python_of(version))
    assert (done.returncode, "nap" in done.stdout) == (0, True), done.stderr


@pytest.mark.ci
def test_it_is_a_client_where_there_is_no_linux(over, processes):
    """As on macOS: no /proc, no prctl, and none of the packages that only Linux gets."""
    over(LOCAL_SSH, "--help")
    code = """
import sys
import asyncio, platformdirs, subprocess, sysconfig, typer, urllib.request
sysconfig.get_config_vars()
sys.platform = "darwin"
for name in ("ctypes", "memray", "psutil", "fleetprof.common.linux", "fleetprof_workers.probe"):
    sys.modules[name] = None
def no_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc"):
        raise FileNotFoundError
sys.addaudithook(no_proc)
import fleetprof.__main__
"""
    marker = f"mac-{processes.target('sleeper', 'mac-target').pid}"

    def run(*arguments):
        env = {name: str(value) for name, value in over.environment.items()}
        return subprocess.run(
            [sys.executable, "-c", code, *arguments], env=env, capture_output=True, text=True
        )

    assert "nap" in run("stacks", "--ssh", marker, "--match", "mac-target").stdout
    assert run("open").stdout.startswith("file://")
    assert "Reach one with --ssh" in run("cpu", "--pid", "1").stderr


def reply_with(change=None, text=None):
    """A far side that answers a capture with a profile of its own making."""
    profile = json.loads(PROFILE_JSON.dump_json(shop()))
    if change:
        change(profile)
    packed = base64.b64encode(zlib.compress(text or json.dumps(profile).encode(), 1)).decode()
    return answering(json.dumps({"parts": {"profile": packed}}))


def answering(reply):
    return f"""echo fleetprof-probe none final; echo '0 {{"python": "p"}}'
grep -aq '"action": "capture"'; cat <<'END'\n2 {reply}\nEND\ncat >/dev/null"""


def first_run(profile):
    return profile["processes"][0]["threads"][0]["runs"][0]


MISBEHAVIOURS = {
    "an endless banner": (lambda: "yes", "more than 1 MiB"),
    "an endless line": (
        lambda: "echo fleetprof-probe a b; exec 3<&0; cat <&3 >/dev/null & cat /dev/zero",
        "more than",
    ),
    "other text": (lambda: "echo fleetprof-probe a b; echo hello; cat >/dev/null", "not a probe's reply"),
    "no JSON": (lambda: answering("{"), "can't be used"),
    "a wrong type": (lambda: answering('{"parts": 7}'), "can't be used"),
    "a lost stack": (lambda: reply_with(lambda p: first_run(p).__setitem__(0, 999)), "a stack that it lacks"),
    "a lost frame": (lambda: reply_with(lambda p: p["stacks"][0].append(-1)), "a frame that it lacks"),
    "no number": (lambda: reply_with(lambda p: first_run(p).__setitem__(2, float("nan"))), "not a number"),
    "another kind": (lambda: reply_with(lambda p: p.update(kind="wall")), "another kind"),
    "a bomb": (lambda: reply_with(text=bytes(2**21)), "result_too_large"),
    "a cut connection": (lambda: "echo fleetprof-probe a b; head -c 9 >/dev/null; echo 'Reset' >&2", "far "),
    "silence": (lambda: "exec sleep 99", "didn't answer within"),
    "escapes": (lambda: r"printf '\033[2Jgone' >&2; exit 255", r"\x1b[2Jgone"),
}


@pytest.mark.parametrize("name", MISBEHAVIOURS)
def test_a_far_side_that_misbehaves_gives_a_clear_error(over, monkeypatch, name):
    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 2**21)
    monkeypatch.setattr("fleetprof.cli.direct.replies.MAX_UNPACKED_BYTES", 2**20)
    if name == "silence":
        # Only where nobody can be asked for a password is there a deadline.
        monkeypatch.setattr("fleetprof.cli.reach.ssh.can_prompt", lambda: False)
        monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.1)
    far_side, said = MISBEHAVIOURS[name]
    done = over(far_side(), "cpu", "--pid", 42)
    assert (done.returncode, said in done.stderr) == (1, True), done.stderr


def test_a_host_cannot_speak_for_another(over):
    summary = json.loads(over(reply_with(), "cpu", "--pid", 42, "--json").stdout)
    assert [process["node_id"] for process in summary["processes"]] == ["far"]


STAND_INS = {
    "--pod deploy/web": """pod='{"kind": "Pod", "metadata": {"name": "web-1", "namespace": "shop"},
  "status": {}, "spec": {"containers": [{"name": "app"}]}}'
case "$*" in
  *deploy/web*) echo '{"kind": "Deployment", "spec": {"selector": {"matchLabels": {"app": "web"}}}}';;
  *--selector=app=web*) echo '{"items": ['$pod']}';;
  *pod/web-1*) echo $pod;;
  *exec*) while [ "$1" != -- ]; do shift; done; shift; exec "$@";;
esac""",
    "--docker web-1": """case $1 in
  container) echo '[{"Id": "f00", "Path": "app", "State": {"Status": "running"}}]';;
  exec) shift 3; exec "$@";;
esac""",
    "--slurm 81": """case $0 in
  *squeue) echo 81 RUNNING 'web-[1]';;
  *) while [ "$1" != sh ]; do shift; done; exec "$@";;
esac""",
}


@pytest.mark.parametrize("flags", STAND_INS)
def test_each_way_leads_to_its_node_again(tmp_path, processes, flags):
    """The tools are stand-ins here. With --all, other tests use a real cluster, Podman and Slurm."""
    for tool in ("kubectl", "docker", "squeue", "srun"):
        (tmp_path / tool).write_text(f"#!/bin/sh\n{STAND_INS[flags]}\n")
        (tmp_path / tool).chmod(0o755)
    far = SimpleNamespace(environment={"FLEETPROF_DATA_DIR": tmp_path, "PATH": f"{tmp_path}:/usr/bin:/bin"})
    pid = processes.target("sleeper", tmp_path, env={"SLURM_JOB_ID": 81}).pid

    summary = json.loads(call_cli(far, "cpu", *flags.split(), "-m", tmp_path, "-d", 0.1, "--json").stdout)
    assert [(each["node_id"], each["pid"]) for each in summary["processes"]] == [("web-1", pid)]
    step = next(each["next_command"] for each in summary["findings"] if each["code"] == "idle")
    assert flags.split()[0] in step
    assert "nap" in call_cli(far, *shlex.split(step)[1:], "-d", 0.1).stdout
