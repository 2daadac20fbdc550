"""Runs one census within the node's budgets."""

import asyncio
import logging
import os
import re
import time
from contextlib import AsyncExitStack, suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.locks import Slots, Stopped
from fleetprof_workers.probe.cpython.layout import OLDEST_PYTHON
from fleetprof_workers.probe.kinds.heap import results
from fleetprof_workers.probe.kinds.heap.borrowed_numpy import NO_NUMPY, borrow_numpy, lacks_numpy
from fleetprof_workers.probe.kinds.heap.shared_status import SharedStatus
from fleetprof_workers.probe.linux import cgroups, memory_files, procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.supervised.fork_server import is_bundled
from fleetprof_workers.probe.supervised.runner import SupervisedChild, first_of, python_program
from fleetprof_workers.probe.wording import the_profiler, worded

log = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 2 * 2**30
_MIN_MEMORY_BYTES = 80 * 2**20
# For the search for paths, after a cancel.
_FINISH_SECONDS = 20.0
_BUDGET_SECONDS = 0.25
_LOG_SECONDS = 10.0
# Reading takes this share of a census's time. The rest goes to the search for paths.
_READING_SHARE = 0.85

# One at a time on a node, so that the limit on memory is the node's too.
_slot = Slots(1)
# By the capture's stop event, which the agent's ledger has for each id. One that waits for the slot has None.
_statuses: dict[asyncio.Event, SharedStatus | None] = {}


def progress_of(stop: asyncio.Event) -> tuple[str, float]:
    """What that capture is doing, and roughly what share of its work is done. Empty unless it is a census."""
    if not (status := _statuses.get(stop)):
        return "waiting for its turn on the node" if stop in _statuses else "", 0.0
    read = f"{plural(status.objects, 'object')}, {format_bytes(status.bytes)}"
    if status.is_searching:
        return f"finding the holders of {read}", _READING_SHARE
    return f"read {read}", _READING_SHARE * min(status.bytes / max(status.resident_bytes, 1), 1)


async def capture_heap(capture: Capture, sampler: Sampler) -> None:
    node, target = capture.node, capture.target
    capture.paused_seconds = 0.0
    if not target.interpreter:
        raise checks.not_python(target)
    if target.interpreter.implementation != "cpython":
        raise results.unsupported(target, f"runs {target.interpreter.implementation}")
    if target.version and target.version < OLDEST_PYTHON:
        raise results.unsupported(target, f"runs Python {target.python}")
    async with AsyncExitStack() as stack:
        _statuses[capture.stop] = None
        stack.callback(_statuses.pop, capture.stop)
        for slots in (_slot, node.capture_slots):
            await stack.enter_async_context(slots.hold(capture.stop, in_batch=capture.in_batch))
        status_fd = memory_files.create("fleetprof-census")
        stack.callback(os.close, status_fd)
        stack.callback(node.budget.release, capture.stop)
        limits = results.CensusLimits(_memory_allowance(), node.settings.read_timeout)
        began = time.monotonic()
        capture.began_at(began)
        output = await _run_reader(capture, limits, status_fd)
        capture.profile.elapsed = time.monotonic() - began
    await asyncio.to_thread(results.assemble, capture, output, limits)


def _memory_allowance() -> int:
    """Half of what is free, on the node and in the agent's cgroup, which may be the target's too."""
    available = re.search(r"MemAvailable: *(\d+)", procfs.read_text("/proc/meminfo"))
    free = 1024 * int(available[1]) if available else 2 * MAX_MEMORY_BYTES
    if (in_cgroup := cgroups.free_bytes(os.getpid())) is not None:
        free = min(free, in_cgroup)
    if free // 2 < _MIN_MEMORY_BYTES:
        raise FleetprofError(
            ErrorCode.TARGET_UNSAFE,
            f"{the_profiler()} has only {format_bytes(free)} of free memory, on its node or under its limit. "
            f"A heap census needs {format_bytes(2 * _MIN_MEMORY_BYTES)}.",
            worded(
                "Give the agent more memory, or run it outside the target's cgroup.",
                "Run fleetprof outside the target's cgroup, as on its host.",
            ),
        )
    return min(free // 2, MAX_MEMORY_BYTES)


async def _run_reader(capture: Capture, limits: results.CensusLimits, status_fd: int) -> bytes:
    target, budget = capture.target, capture.node.budget
    status = _statuses[capture.stop] = SharedStatus.in_file(status_fd)
    status.cores = budget.claim(capture.stop, 1.0)
    request = {"pid": target.pid, "start_ticks": target.start_ticks, **limits._asdict()}
    # A fork's pages are compared with its parent's, which the operator's policy must allow too.
    request["parent"] = 0
    with suppress(FleetprofError):
        if target.forked and (stat := procfs.stat(target.pid)):
            request["parent"] = checks.admit(capture.node.settings, stat.parent).pid
    # The reading stops by itself at its limit, and the search then gets as long again.
    timeout = 2 * limits.seconds + _FINISH_SECONDS
    spec = python_program(f"{__package__}.reader", request, timeout, _FINISH_SECONDS, STATUS_FD=status_fd)
    # NumPy's BLAS would start a thread, and reserve memory, for each core.
    spec.env.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    if is_bundled():
        borrow_numpy(spec, target)
    async with capture.node.runner.running(spec) as child:
        log_at = time.monotonic() + _LOG_SECONDS
        while not (child.done.is_set() or capture.stop.is_set()):
            await first_of(child.done, capture.stop, timeout=_BUDGET_SECONDS)
            status.cores = budget.claim(capture.stop, 1.0)
            if time.monotonic() >= log_at:
                log_at += _LOG_SECONDS
                log.info("heap census of pid %d: %s", target.pid, progress_of(capture.stop)[0])
        child.stop()
        await child.done.wait()
        if child.status == 0:
            return child.output()
    raise Stopped if capture.stop.is_set() else _failed(capture, child)


def _failed(capture: Capture, child: SupervisedChild) -> FleetprofError:
    if is_bundled() and NO_NUMPY in child.last_line:
        return lacks_numpy(capture.node.settings.node_id)
    log.warning("the heap census ended with status %s: %s", child.status, child.text[-4000:])
    reason = child.last_line or f"its process ended with status {child.status}"
    reason = "it ran out of time" if child.timed_out else reason
    return FleetprofError(
        ErrorCode.PROFILER_FAILED,
        f"The census of pid {capture.target.pid} failed: {reason}. The target was not touched.",
        "Try again." + worded(" If it keeps failing, look in the agent's log."),
    )
