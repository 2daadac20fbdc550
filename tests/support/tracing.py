"""Helpers for tests of memory profiles. They control tests/targets/leaker.py and inspect a target."""

import ast
import subprocess
import time
from pathlib import Path

from support.processes import TARGETS, read_line
from support.waiting import wait_for


def start_leaker(processes, step, *arguments, **options):
    return processes.target("leaker", step, *arguments, stdin=subprocess.PIPE, **options)


def evaluate(leaker, expression):
    """Evaluates the expression inside the leaker, and returns its value."""
    leaker.stdin.write(expression.encode() + b"\n")
    return ast.literal_eval(read_line(leaker))


def has_hooks(leaker):
    """Whether memray is hooked into the target's `threading`."""
    return evaluate(leaker, "hasattr(__import__('threading').Thread, '_name')")


def line_marked(target, comment):
    lines = (TARGETS / f"{target}.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def tracer_of(pid):
    return int(status_of(pid, "TracerPid"))


def was_injected(pid):
    return "/memfd:fleetprof" in Path(f"/proc/{pid}/maps").read_text()


def is_tracing(pid):
    """memray maps the capture file, which has no name, when it writes the header."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return any(line.split()[1].endswith("w-s") and line.endswith("(deleted)") for line in lines)


def capture_file_of(pid):
    files = [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if int(fd.name) > 2 and fd.is_file()]
    (file,) = [file for file in files if not file.readlink().is_relative_to("/proc")]
    return file


def wait_until_tracing(pid):
    wait_for(lambda: is_tracing(pid), "tracing to begin")


def wait_until_started(leaker):
    """Also waits until the target has told the agent. It restores its switch interval just after that."""
    wait_until_tracing(leaker.pid)
    wait_for(lambda: evaluate(leaker, "sys.getswitchinterval()") == 0.005, "start-up to finish")


def wait_until_attaching(pid):
    """Polls very often, because gdb stays attached for only milliseconds."""
    deadline = time.monotonic() + 30
    while not (tracer_of(pid) or was_injected(pid)):
        assert time.monotonic() < deadline, "gdb never attached"
        time.sleep(0.0005)
