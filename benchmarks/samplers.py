"""Takes a CPU profile at 100 Hz with fleetprof's agent, or with another sampler, for harm.py."""

import re
import resource
import subprocess
import sysconfig
import tempfile
from typing import Any, NamedTuple

import psutil

from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.pyspy.output import parse_recording


class Sample(NamedTuple):
    # Outermost first.
    functions: list[str]
    seconds: float


class Taken(NamedTuple):
    samples: list[Sample]
    # The sampler's own.
    cpu_seconds: float


def with_agent(agent: Any, pid: int, seconds: int) -> Taken:
    def cpu_seconds() -> float:
        """Of the agent and all below it, those that have exited included."""
        root = psutil.Process(agent.process.pid)
        family = [root, *root.children(recursive=True)]
        return sum((procfs.cpu_seconds(each.pid) or 0) + sum(each.cpu_times()[2:4]) for each in family)

    before = cpu_seconds()
    captured = agent.capture("cpu", pid, seconds)
    if not captured.profile:
        raise RuntimeError(f"The capture failed: {captured.error}")
    samples = [
        Sample([frame.function for frame in captured.profile.frames_of(run.stack)], run.weight / run.samples)
        for run in captured.profile.totals()
        for _ in range(run.samples)
    ]
    return Taken(samples, cpu_seconds() - before)


def _run(*argv: object) -> tuple[bytes, float]:
    """What the program writes to the file that follows `-o`, and its CPU time."""
    with tempfile.NamedTemporaryFile() as output:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        words = [output.name if word == "{output}" else str(word) for word in argv]
        subprocess.run(words, capture_output=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        with open(output.name, "rb") as written:
            return written.read(), sum(after[:2]) - sum(before[:2])


def with_py_spy(flags: list[str], pid: int, seconds: int) -> Taken:
    # Its --duration counts samples, and a slow run would go on for minutes.
    program = ("timeout", "--signal=INT", seconds, f"{sysconfig.get_path('scripts')}/py-spy")
    output, cpu_seconds = _run(*program, "record", "-p", pid, "-f", "speedscope", "-o", "{output}", *flags)
    recording = parse_recording(output, "")
    stacks = [stack for thread in recording.threads for stack in thread.samples]
    return Taken(
        [Sample([recording.frames[i].function for i in stack], 0.01) for stack in stacks], cpu_seconds
    )


def with_austin(program: str, pid: int, seconds: int) -> Taken:
    """Austin 3. A line is `P1;T0:1;file:function:line;... MICROSECONDS`."""
    output, cpu_seconds = _run(
        program, "--sleepless", "-i", "10ms", "-x", seconds, "-p", pid, "-o", "{output}"
    )
    lines = re.findall(r"(?m)^P\d+;T[^; ]+;(.+) (\d+)$", output.decode())
    return Taken([Sample(_functions(stack), int(weight) / 1e6) for stack, weight in lines], cpu_seconds)


def with_python_sampler(python: str, pid: int, seconds: int) -> Taken:
    """`profiling.sampling` of Python 3.15. A line is `tid:1;file:function:line;... COUNT`."""
    flags = ("--mode", "cpu", "--all-threads", "--collapsed", "-r", 100, "-d", seconds, "-o", "{output}")
    output, cpu_seconds = _run(python, "-m", "profiling.sampling", "attach", *flags, pid)
    lines = re.findall(r"(?m)^tid:\d+;(.+) (\d+)$", output.decode())
    return Taken(
        [Sample(_functions(stack), 0.01) for stack, count in lines for _ in range(int(count))], cpu_seconds
    )


def _functions(stack: str) -> list[str]:
    return [frame.split(":")[1] for frame in stack.split(";") if frame.count(":") == 2]
