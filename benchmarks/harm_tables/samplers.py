"""Takes a CPU profile at 100 Hz with fleetprof's agent, or with another sampler."""

import re
import resource
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import psutil

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.samplers.pyspy.output import parse_recording


class Sample(NamedTuple):
    # Outermost first.
    functions: list[str]
    seconds: float


class Taken(NamedTuple):
    samples: list[Sample]
    # The sampler's own.
    cpu_seconds: float
    # By `time.monotonic`.
    asked_at: float
    answered_at: float


class Sampler(NamedTuple):
    name: str
    # Its arguments are a pid and the seconds to sample for.
    take: Callable[[int, float], Taken]
    # What its targets run on.
    python: str


def agent_sampler(agent: Any, user: str, python: str, rate: int | None = None) -> Sampler:
    return Sampler(f"fleetprof, as {user}", partial(_with_agent, agent, rate), python)


def no_sampler(python: str) -> Sampler:
    def sleep(_: int, seconds: float) -> Taken:
        asked_at = time.monotonic()
        time.sleep(seconds)
        return Taken([], 0.0, asked_at, time.monotonic())

    return Sampler("None", sleep, python)


def other_samplers(python: str, py_spy: bool, austin: str | None, python315: str | None) -> list[Sampler]:
    others = []
    if py_spy:
        others.append(Sampler("py-spy", partial(_with_py_spy, []), python))
        others.append(Sampler("py-spy --nonblocking", partial(_with_py_spy, ["--nonblocking"]), python))
    if austin:
        others.append(Sampler("Austin", partial(_with_austin, austin), python))
    if python315:
        others.append(Sampler("Python 3.15's", partial(_with_python_sampler, python315), python315))
    return others


def family_of(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _family_cpu_seconds(pid: int) -> float:
    """Those that have exited are included."""
    seconds = 0.0
    # Children go first, so that one that is collected meanwhile is counted by its parent.
    for each in reversed(family_of(pid)):
        with suppress(psutil.NoSuchProcess):
            seconds += (procfs.cpu_seconds(each.pid) or 0) + sum(each.cpu_times()[2:4])
    return seconds


def _with_agent(agent: Any, rate: int | None, pid: int, seconds: float) -> Taken:
    before, asked_at = _family_cpu_seconds(agent.process.pid), time.monotonic()
    profiling_id, call = agent.begin("cpu", pid, seconds, rate=rate)
    call.result()
    answered_at = time.monotonic()
    captured = agent.collect(profiling_id, call)
    if not captured.profile:
        raise RuntimeError(f"The capture failed: {captured.error}")
    samples = [
        Sample([frame.function for frame in captured.profile.frames_of(run.stack)], run.weight / run.samples)
        for run in captured.profile.totals()
        for _ in range(run.samples)
    ]
    return Taken(samples, _family_cpu_seconds(agent.process.pid) - before, asked_at, answered_at)


def _run(parse: Callable[[bytes], list[Sample]], *argv: object) -> Taken:
    """`parse` gets what the program wrote to `{output}`."""
    with tempfile.NamedTemporaryFile() as output:
        words = [output.name if word == "{output}" else str(word) for word in argv]
        before, asked_at = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        subprocess.run(words, capture_output=True, check=False)
        after, answered_at = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        with open(output.name, "rb") as written:
            return Taken(parse(written.read()), sum(after[:2]) - sum(before[:2]), asked_at, answered_at)


def _with_py_spy(flags: list[str], pid: int, seconds: float) -> Taken:
    def parse(output: bytes) -> list[Sample]:
        recording = parse_recording(output, "")
        stacks = [stack for thread in recording.threads for stack in thread.samples]
        return [Sample([recording.frames[i].function for i in stack], 0.01) for stack in stacks]

    # Its --duration counts samples, and a slow run would go on for minutes.
    program = ("timeout", "--signal=INT", seconds, f"{sysconfig.get_path('scripts')}/py-spy")
    return _run(parse, *program, "record", "-p", pid, "-f", "speedscope", "-o", "{output}", *flags)


def _with_austin(program: str, pid: int, seconds: float) -> Taken:
    """Austin 3. A line is `P1;T0:1;file:function:line;... MICROSECONDS`."""

    def parse(output: bytes) -> list[Sample]:
        lines = re.findall(r"(?m)^P\d+;T[^; ]+;(.+) (\d+)$", output.decode())
        return [Sample(_functions(stack), int(weight) / 1e6) for stack, weight in lines]

    return _run(parse, program, "--sleepless", "-i", "10ms", "-x", seconds, "-p", pid, "-o", "{output}")


def _with_python_sampler(python: str, pid: int, seconds: float) -> Taken:
    """`profiling.sampling` of Python 3.15. A line is `tid:1;file:function:line;... COUNT`."""

    def parse(output: bytes) -> list[Sample]:
        lines = re.findall(r"(?m)^tid:\d+;(.+) (\d+)$", output.decode())
        return [Sample(_functions(stack), 0.01) for stack, count in lines for _ in range(int(count))]

    flags = ("--mode", "cpu", "--all-threads", "--collapsed", "-r", 100, "-d", seconds, "-o", "{output}")
    return _run(parse, python, "-m", "profiling.sampling", "attach", *flags, pid)


def _functions(stack: str) -> list[str]:
    return [frame.split(":")[1] for frame in stack.split(";") if frame.count(":") == 2]
