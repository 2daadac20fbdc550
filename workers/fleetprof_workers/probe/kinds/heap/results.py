"""Turns the reader's reply into a profile, with warnings about what it left out."""

import json
from typing import NamedTuple

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.census import Census, CensusHolder, CensusType
from fleetprof.profile.model import Segment, Thread
from fleetprof.profile.samples import SampleRun, StackFrame, add_up
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.cpython.layout import OLDEST_PYTHON
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.wording import worded

# Warn if more than this share of the objects was skipped. Even a quiet heap has a few stale references.
_NOTABLE_SHARE = 0.001


class CensusLimits(NamedTuple):
    memory_bytes: int
    seconds: float


class _Failure(NamedTuple):
    failure: str
    # It can follow "it".
    detail: str


class _Reply(NamedTuple):
    python: str
    # Each has its parent's index, its name and file, and its own objects and bytes. Parents come first.
    paths: list[tuple[int | None, str, str, int, int]]
    stopped_by: str | None
    has_unread_pages: bool
    unread_stacks: int
    census: Census


def assemble(capture: Capture, output: bytes, limits: CensusLimits) -> None:
    given = json.loads(output)
    if "failure" in given:
        raise _error(capture.target, _Failure(**given))
    counts = given.pop("census")
    counts["types"] = [CensusType(**each) for each in counts["types"]]
    counts["holders"] = [CensusHolder(**each) for each in counts["holders"]]
    reply = _Reply(**given, census=Census(**counts))
    capture.target.python = reply.python
    table, stacks, runs = capture.table, list[tuple[int, ...]](), []
    for parent, name, file, objects, size in reply.paths:
        stacks.append((*(() if parent is None else stacks[parent]), table.frame(StackFrame(name, file, 0))))
        if objects:
            runs.append(SampleRun(table.stack_of_indexes(stacks[-1]), objects, size))
    process = capture.new_process(capture.target)
    process.census = reply.census
    process.segments = [Segment(mode="nonpausing", elapsed=capture.profile.elapsed, sampler="builtin")]
    process.threads = [Thread(thread_id=0, name="heap", runs=add_up(runs))]
    capture.profile.processes.append(process)
    _warn(capture, reply, limits)


def _warn(capture: Capture, reply: _Reply, limits: CensusLimits) -> None:
    census, pid = reply.census, capture.target.pid
    if census.partial:
        reason = {
            "memory": f"at its limit of {format_bytes(limits.memory_bytes)} of memory",
            "time": f"at its limit of {limits.seconds:g} s" + worded(" (the agent's --read-timeout)"),
        }.get(reply.stopped_by or "", "early")
        capture.warn(
            WarningCode.HEAP_PARTIAL,
            f"The census of pid {pid} stopped {reason}, after {plural(census.objects, 'object')}. It reads "
            "those with the shortest paths first. Sizes are lower bounds, and deep holders may be missing.",
        )
    if reply.has_unread_pages:
        census.partial = True
        capture.warn(
            WarningCode.HEAP_PARTIAL,
            f"Pid {pid} has {format_bytes(census.swapped_bytes)} in swap. Some objects there are left out, "
            "since reading them all would bring them back into memory.",
        )
    capture.profile.partial = census.partial
    if census.skipped_objects > _NOTABLE_SHARE * census.objects:
        capture.warn(
            WarningCode.HEAP_CHANGED,
            f"The heap of pid {pid} changed while it was read. At least "
            f"{plural(census.skipped_objects, 'object')} were freed or made meanwhile, and are left out. "
            "What moved between holders may be under <no path>.",
        )
    if reply.unread_stacks:
        capture.warn(
            WarningCode.HEAP_CHANGED,
            f"{plural(reply.unread_stacks, 'stack')} of the threads and greenlets of pid {pid} couldn't be "
            "read. What only their variables hold is under <no path>.",
        )


def unsupported(target: TargetProcess, reason: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.UNSUPPORTED_PYTHON,
        f"The heap of pid {target.pid} can't be read, because it {reason}.",
        f"A census reads CPython 3.{OLDEST_PYTHON[1]} to 3.{checks.NEWEST_PYTHON[1]}.",
    )


def _error(target: TargetProcess, failure: _Failure) -> FleetprofError:
    if not target.is_alive():
        return FleetprofError(ErrorCode.NO_SUCH_PROCESS, f"Pid {target.pid} exited before its census ended.")
    if failure.failure == "refused":
        return explain_refusal(target, Rights.current())
    if failure.failure == "unknown":
        return unsupported(target, failure.detail)
    code, reason = ErrorCode.PROFILER_FAILED, failure.detail
    if failure.failure == "exited":
        code, reason = ErrorCode.TARGET_CHANGED, "has exited, or runs another program now"
    return FleetprofError(code, f"The census of pid {target.pid} failed, because it {reason}.")
