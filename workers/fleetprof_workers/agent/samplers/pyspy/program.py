"""Running py-spy."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple

from fleetprof.common.errors import FleetprofError
from fleetprof.common.process_key import ProcessKey
from fleetprof.common.text import printable
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import unsafe_to_pause
from fleetprof_workers.agent.samplers.pyspy import libraries, stalls
from fleetprof_workers.agent.samplers.pyspy.failures import failure
from fleetprof_workers.agent.samplers.pyspy.output import DumpedThread, parse_dump, parse_pause
from fleetprof_workers.agent.supervised.runner import Child, ChildSpec, Runner, find_program

_START_SECONDS = 20.0
# A dump that pauses holds the target for as long as it takes, so it gets less time.
_PAUSING_DUMP_SECONDS = 5.0
_DUMP_ATTEMPTS = 5
# An interpreter this young may not have set itself up yet.
_STARTING_AGE_SECONDS = 3.0
# py-spy's own --duration counts samples, so we stop it ourselves. Giving one makes it show its tick count.
_NEVER = 86400 * 7
_TICKS = re.compile(rf"(\d+)/{_NEVER}")
_VERSION = re.compile(r"python version (\d+\.\d+\.\w+)")
_LOGGERS = "remoteprocess=debug,py_spy::python_spy=info"


class PySpyDump(NamedTuple):
    threads: list[DumpedThread]
    paused_seconds: float


def ticks_shown(run: Child) -> int | None:
    """How many times py-spy has read the target, as its progress bar last said: at most 50 ms ago."""
    counts = [int(count) for count in _TICKS.findall(run.text[-2048:])]
    return max((count for count in counts if count != _NEVER), default=None)


class PySpy:
    def __init__(self, runner: Runner, program: str | None) -> None:
        self._runner = runner
        self._name = program or "py-spy"
        self._found = find_program(self._name)
        self._may_enter = bool(procfs.capabilities("self") & procfs.CAP_SYS_ADMIN)
        # The last process whose root couldn't be borrowed. That may be the fault of its own file system.
        self._unborrowable: ProcessKey | None = None

    def program(self) -> str:
        if not (self._found and os.access(self._found, os.X_OK)):
            self._found = find_program(self._name)
        if not self._found:
            raise FleetprofError(
                ErrorCode.TOOL_MISSING,
                f"The agent can't find the program `{self._name}`.",
                "Run `pip install py-spy` in the agent's environment, or give its path with --py-spy.",
            )
        return self._found

    def enters_namespace_of(self, target: Target) -> bool:
        """From outside a PID namespace, py-spy takes every thread for running and has no native frames."""
        if not self._may_enter or target.shares_namespace("pid"):
            return False
        # Inside, a container with CAP_SYS_PTRACE could take over py-spy and gain our privileges.
        theirs = procfs.capabilities(target.pid, "CapBnd")
        could_gain = theirs & procfs.CAP_SYS_PTRACE and procfs.capabilities("self") & ~theirs
        return not (could_gain and target.shares_namespace("user"))

    def knows_thread_ids(self, target: Target) -> bool:
        return target.shares_namespace("pid") or self.enters_namespace_of(target)

    async def obstacle_to_native(self, target: Target) -> str | None:
        """Why native frames would be missing or wrong, as a clause that can follow "because"."""
        if not self.knows_thread_ids(target):
            return "the agent can't enter its PID namespace"
        if target.shares_namespace("mnt") or self._borrows_root_of(target):
            return None
        # On a thread, since its libraries may be on a file server that hangs.
        if library := await asyncio.to_thread(libraries.first_foreign, target.pid):
            return (
                f"its {printable(library)} is not the agent's. To read its own libraries, the agent needs "
                "CAP_SYS_ADMIN, CAP_SYS_CHROOT and a statically linked py-spy"
            )
        return None

    def _borrows_root_of(self, target: Target) -> bool:
        has_rights = self._may_enter and procfs.capabilities("self") & procfs.CAP_SYS_CHROOT
        if not has_rights or target.shares_namespace("mnt") or target.key == self._unborrowable:
            return False
        return libraries.is_static(self.program())

    def sees_thread_state(self, target: Target, *, pausing: bool) -> bool:
        """Whether py-spy can tell a running thread from a waiting one. Where it can't, it doesn't say so."""
        if target.version >= (3, 11):
            return self.knows_thread_ids(target)
        # Older Pythons don't keep the kernel's thread id, so py-spy reads a paused thread's registers.
        return pausing and not self.lacks_rights_for(target) and os.uname().machine == "x86_64"

    def lacks_rights_for(self, target: Target) -> bool:
        """Whether py-spy can't see the threads' state only because of the target's namespaces."""
        needs_hiding = target.version < (3, 11) and not target.shares_namespace("mnt")
        return not self.knows_thread_ids(target) or (needs_hiding and not self._hides_namespaces(target))

    def _hides_namespaces(self, target: Target) -> bool:
        """py-spy won't read those registers if it finds that its mount namespace is not the target's."""
        can_work = self._may_enter and target.version < (3, 11) and self.knows_thread_ids(target)
        return can_work and (self.enters_namespace_of(target) or not target.shares_namespace("mnt"))

    def _command(self, target: Target, verb: str, flags: dict[str, bool]) -> ChildSpec:
        inside = self.enters_namespace_of(target)
        pid = target.key.inner_pid if inside else target.pid
        argv = [self.program(), verb, "--pid", str(pid), "--full-filenames"]
        argv += [flag for flag, wanted in flags.items() if wanted]
        return ChildSpec(
            argv,
            timeout=_START_SECONDS,
            namespaces={"pid": f"/proc/{target.pid}/ns/pid"} if inside else {},
            hide_namespaces=self._hides_namespaces(target),
            borrowed_root=f"/proc/{pid}/root" if flags["--native"] and self._borrows_root_of(target) else "",
        )

    async def dump(
        self, target: Target, *, lock: int | None = None, native: bool = False, with_locals: bool = False
    ) -> PySpyDump:
        """Pauses the target only if given its `lock`. Fills in `target.python`."""
        checks.check_supported(target)
        flags = {"--json": True, "--nonblocking": lock is None, "--native": native, "--locals": with_locals}
        attempts, paused = 0, 0.0
        while True:
            command = self._command(target, "dump", flags)
            spec = replace(
                command,
                timeout=_START_SECONDS if lock is None or native else _PAUSING_DUMP_SECONDS,
                # Only the lines that give the version, and the times when the main thread was held.
                env={"RUST_LOG": f"{_LOGGERS}/python version|thread {command.argv[3]}$"},
            )
            async with self._runner.running(spec, hold=[] if lock is None else [lock]) as run:
                if lock is not None:
                    watch = stalls.StallWatch(target.pid, stalls.BRIEF_SECONDS)
                    await watch.wait(run.done)
                    if watch.is_stuck:
                        raise unsafe_to_pause(target.pid, stalls.REASON)
                await run.done.wait()
                paused += parse_pause(run.text)
                if version := _VERSION.search(run.text):
                    target.python = version[1]
                if run.status == 0:
                    return PySpyDump(parse_dump(run.output()), paused)
            needs_rights = spec.namespaces or spec.hide_namespaces or spec.borrowed_root
            if run.status is None and needs_rights and target.is_alive():
                # A security policy can forbid what our capabilities allow.
                if spec.borrowed_root:
                    self._unborrowable = target.key
                else:
                    self._may_enter = False
                flags["--native"] = native and not await self.obstacle_to_native(target)
                continue
            stat = procfs.stat(target.pid)
            starting = stat and stat.age_seconds < _STARTING_AGE_SECONDS
            attempts += 1
            # Without a pause, a stack that changes under py-spy can make the whole read fail.
            retry = target.interpreter and (starting or attempts < _DUMP_ATTEMPTS) and not run.timed_out
            if not retry or not target.is_alive():
                raise failure(target, run, native=native)
            await asyncio.sleep(0.02)

    def record(
        self,
        target: Target,
        *,
        rate: int,
        duration: float,
        pausing: bool,
        threads: str,
        native: bool,
        hold: Sequence[int],
    ) -> AbstractAsyncContextManager[Child]:
        """`threads` is running, all or gil."""
        flags = {
            "--nonblocking": not pausing,
            "--native": native,
            "--idle": threads == "all",
            "--gil": threads == "gil",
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
        return self._runner.running(spec, hold=hold)
