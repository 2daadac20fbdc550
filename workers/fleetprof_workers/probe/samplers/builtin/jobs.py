"""Gives a reader a job for one target, and turns the job's failures into errors."""

import asyncio
import itertools
import math
import time
from typing import Literal

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.cpython.layout import OLDEST_PYTHON
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Unsupported
from fleetprof_workers.probe.samplers.builtin.pool import ReaderLost, ReaderPool
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, ReaderFailure, ReaderJob
from fleetprof_workers.probe.wording import worded

# An interpreter this young may not have set itself up.
_STARTING_SECONDS = 3.0
# Until its library is loaded, it can't be told from one that we don't know, so we wait less for that.
_LOADING_SECONDS = 1.0
_RETRY_SECONDS = 0.02
_ATTEMPTS = 3


def check_version(target: TargetProcess) -> None:
    checks.check_supported(target)
    if target.version and target.version < OLDEST_PYTHON:
        raise Unsupported(f"it runs Python {target.python}")


def job_for(target: TargetProcess, action: Literal["probe", "dump", "record"]) -> ReaderJob:
    return ReaderJob(action=action, pid=target.pid, start_ticks=target.start_ticks, may_pause=False)


async def probe(pool: ReaderPool, target: TargetProcess, *, after_exec: bool = False) -> Dumped:
    return await ask(pool, target, job_for(target, "probe"), None, after_exec=after_exec)


async def ask(
    pool: ReaderPool, target: TargetProcess, job: ReaderJob, lock: int | None, *, after_exec: bool = False
) -> Dumped:
    """Runs a probe or a dump, and waits for an interpreter that is starting. Sets `target.python`."""
    check_version(target)
    began = time.monotonic()
    for attempt in itertools.count(1):
        try:
            async with pool.running(job, lock) as reader:
                reply = await reader.receive()
        except ReaderLost as error:
            if attempt >= _ATTEMPTS:
                raise lost(target, error) from None
            # Its watchdog may have killed it for a pause that took too long.
            job["may_pause"] = job["may_stop"] = False
            continue
        if "failure" not in reply:
            break
        waited, stat = time.monotonic() - began, procfs.stat(target.pid)
        # An exec doesn't change a process's start time.
        age = waited if after_exec else stat.age_seconds if stat and target.interpreter else math.inf
        starting = age < _STARTING_SECONDS
        may_pass = reply["failure"] in ("starting", "unreadable", "exited") or (
            reply["failure"] == "unknown" and starting and waited < _LOADING_SECONDS
        )
        if not (may_pass and target.is_alive() and (starting or attempt < _ATTEMPTS)):
            raise error_of(reply, target)
        await asyncio.sleep(_RETRY_SECONDS)
    dumped: Dumped = reply
    target.python = dumped["python"]
    return dumped


def error_of(failure: ReaderFailure, target: TargetProcess) -> Exception:
    if not target.is_alive():
        return checks.exited(target)
    if failure["failure"] == "refused":
        return explain_refusal(target, Rights.current())
    return Unsupported(f"it {failure['detail']}")


def lost(target: TargetProcess, error: ReaderLost) -> FleetprofError:
    return FleetprofError(
        ErrorCode.PROFILER_FAILED,
        f"The process that was reading pid {target.pid} {error}.",
        "Try again."
        + worded(" If it keeps failing, look in the agent's log, or start the agent with --sampler py-spy."),
    )
