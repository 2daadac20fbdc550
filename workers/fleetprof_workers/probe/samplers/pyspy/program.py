"""Running py-spy."""

import asyncio
import os
import re
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.probe import ProbeOptions
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import unsafe_to_pause
from fleetprof_workers.probe.samplers.pyspy import long_pauses
from fleetprof_workers.probe.samplers.pyspy.failures import failure
from fleetprof_workers.probe.samplers.pyspy.output import DumpedThread, PySpyOutput, parse_dump, parse_pause
from fleetprof_workers.probe.supervised.runner import ChildSpec, Runner, SupervisedChild, find_program
from fleetprof_workers.probe.wording import profiler, the_profiler, worded

_START_SECONDS = 20.0
# A dump that pauses holds the target for as long as it takes, so it gets less time.
_PAUSING_DUMP_SECONDS = 5.0
_DUMP_ATTEMPTS = 5
# An interpreter this young may not have set itself up yet.
_STARTING_AGE_SECONDS = 3.0
# py-spy's own --duration counts samples, so we stop it ourselves. Giving one makes it show its tick count.
_NEVER = 86400 * 7
_TICKS = re.compile(rf"(\d+)/{_NEVER}")
# The bar is redrawn 20 times a second, so on average it is half of that behind.
_BAR_LAG_SECONDS = 0.025
# Older Pythons don't keep the kernel's thread id, so py-spy finds it from a paused thread's registers.
_FIRST_WITH_THREAD_IDS = (3, 11)
_VERSION = re.compile(r"python version (\d+\.\d+\.\w+)")
_LOGGERS = "remoteprocess=debug,py_spy::python_spy=info"


class PySpyDump(NamedTuple):
    threads: list[DumpedThread]
    paused_seconds: float


def count_ticks(run: SupervisedChild, recording: PySpyOutput) -> int:
    """From py-spy's progress bar, because a tick that found no thread running leaves no sample."""
    counts = [int(count) for count in _TICKS.findall(run.text[-2048:])]
    ticks = max((count for count in counts if count != _NEVER), default=0)
    if (seconds := (run.stopped_at or 0.0) - (run.ready_at or 0.0)) > 1:
        ticks += int(ticks / seconds * _BAR_LAG_SECONDS)
    return max([ticks, *(len(thread.samples) for thread in recording.threads)])


class PySpy:
    def __init__(self, runner: Runner, program: str | None) -> None:
        self._runner = runner
        self._name = program or "py-spy"
        self._found = find_program(self._name)
        self._may_enter = bool(procfs.capabilities("self") & procfs.CAP_SYS_ADMIN)

    def program(self) -> str:
        if not (self._found and os.access(self._found, os.X_OK)):
            self._found = find_program(self._name)
        if not self._found:
            raise FleetprofError(
                ErrorCode.TOOL_MISSING,
                f"{the_profiler()} can't find the program `{self._name}`.",
                worded(
                    "Run `pip install py-spy` in the agent's environment, or give its path with --py-spy.",
                    "Run `pip install py-spy` there.",
                ),
            )
        return self._found

    def _enters_namespace_of(self, target: TargetProcess) -> bool:
        if not self._may_enter or target.shares_namespace("pid"):
            return False
        # Inside, a container with CAP_SYS_PTRACE could take over py-spy and gain our privileges.
        theirs = procfs.capabilities(target.pid, "CapBnd")
        could_gain = theirs & procfs.CAP_SYS_PTRACE and procfs.capabilities("self") & ~theirs
        return not (could_gain and target.shares_namespace("user"))

    def obstacle_to_thread_states(self, target: TargetProcess, *, pausing: bool) -> str | None:
        """Why py-spy can't match Python's threads to the kernel's, as a clause that can follow "because".

        It then takes every thread for running, without saying so.
        """
        if not (target.shares_namespace("pid") or self._enters_namespace_of(target)):
            return (
                f"{profiler()} can't enter its PID namespace. That needs CAP_SYS_ADMIN, and a container "
                "without CAP_SYS_PTRACE"
            )
        if not target.version or target.version >= _FIRST_WITH_THREAD_IDS:
            return None
        if not (pausing and arch.MACHINE == arch.X86_64):
            return (
                f"it runs Python {target.python}, whose threads py-spy identifies only in a pause on x86-64"
            )
        if not (target.shares_namespace("mnt") or self._may_enter):
            return f"it runs Python {target.python} in another mount namespace, which needs CAP_SYS_ADMIN"
        return None

    def _command(self, target: TargetProcess, verb: str, flags: dict[str, bool]) -> ChildSpec:
        inside = self._enters_namespace_of(target)
        # py-spy won't read a thread's registers if it finds that its mount namespace is not the target's.
        reads_registers = target.version < _FIRST_WITH_THREAD_IDS and not flags["--nonblocking"]
        has_other_mounts = inside or (target.shares_namespace("pid") and not target.shares_namespace("mnt"))
        pid = target.key.inner_pid if inside else target.pid
        argv = [self.program(), verb, "--pid", str(pid), "--full-filenames"]
        argv += [flag for flag, wanted in flags.items() if wanted]
        return ChildSpec(
            argv,
            timeout=_START_SECONDS,
            namespaces={"pid": f"/proc/{target.pid}/ns/pid"} if inside else {},
            hide_namespaces=reads_registers and has_other_mounts and self._may_enter,
        )

    async def dump(
        self,
        target: TargetProcess,
        *,
        lock: int | None = None,
        with_locals: bool = False,
    ) -> PySpyDump:
        """Pauses the target only if given its `lock`. Fills in `target.python`."""
        checks.check_supported(target)
        flags = {"--json": True, "--nonblocking": lock is None, "--locals": with_locals}
        attempts, paused = 0, 0.0
        while True:
            command = self._command(target, "dump", flags)
            spec = replace(
                command,
                timeout=_START_SECONDS if lock is None else _PAUSING_DUMP_SECONDS,
                # Only the lines that give the version, and the times when the main thread was held.
                env={"RUST_LOG": f"{_LOGGERS}/python version|thread {command.argv[3]}$"},
            )
            async with self._runner.running(spec, hold=[] if lock is None else [lock]) as run:
                if lock is not None:
                    watch = long_pauses.PauseWatch(target.pid, long_pauses.DUMP_SECONDS)
                    await watch.wait(run.done)
                    if watch.is_stuck:
                        raise unsafe_to_pause(target.pid, long_pauses.REASON)
                await run.done.wait()
                paused += parse_pause(run.text)
                if version := _VERSION.search(run.text):
                    target.python = version[1]
                if run.status == 0:
                    return PySpyDump(parse_dump(run.output()), paused)
            needs_rights = spec.namespaces or spec.hide_namespaces
            if run.status is None and needs_rights and target.is_alive():
                # A security policy can forbid what our capabilities allow.
                self._may_enter = False
                continue
            stat = procfs.stat(target.pid)
            starting = stat and stat.age_seconds < _STARTING_AGE_SECONDS
            attempts += 1
            # Without a pause, a stack that changes under py-spy can make the whole read fail.
            retry = target.interpreter and (starting or attempts < _DUMP_ATTEMPTS) and not run.timed_out
            if not retry or not target.is_alive():
                raise failure(target, run)
            await asyncio.sleep(0.02)

    def record(
        self,
        target: TargetProcess,
        options: ProbeOptions,
        *,
        rate: int,
        duration: float,
        only_gil: bool,
        lock: int,
    ) -> AbstractAsyncContextManager[SupervisedChild]:
        flags = {
            "--nonblocking": not options.must_pause,
            "--idle": options.kind == "wall",
            "--gil": only_gil,
            # Turns the progress bar on.
            "--capture": True,
        }
        command = self._command(target, "record", flags)
        # Its other formats corrupt names that hold a semicolon or a newline.
        output = ["--format", "speedscope", "--output", "{output}"]
        spec = replace(
            command,
            argv=[*command.argv, *output, "--rate", str(rate), "--duration", str(_NEVER)],
            env={"TERM": "xterm"},
            ready_text="Sampling process",
            duration=duration,
            # It sleeps through two more random intervals before it writes, and writing takes time too.
            kill_after=10 + 20 / rate,
        )
        return self._runner.running(spec, hold=[lock])
