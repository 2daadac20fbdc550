"""One dump of one process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import ProfiledProcess
from fleetprof.profile.samples import SampleRun
from fleetprof_workers.probe.capture.budget import DUMP_BURST_SECONDS
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.waits.locks import mark_lock_waits
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.supervised.runner import first_of


async def dump(capture: Capture, sampler: Sampler, target: TargetProcess) -> ProfiledProcess:
    async with (
        _within_pause_budget(capture, target) if capture.options.must_pause else nullcontext(),
        capture.node.dump_slots.hold(capture.stop, in_batch=capture.in_batch),
    ):
        process = await sampler.dump(capture, target)
    for thread in process.threads:
        assert thread.dump
        thread.runs = [SampleRun(thread.dump.stack, 1, 1.0)]
    if waits := [(t, t.dump.stack) for t in process.threads if t.dump and t.dump.activity == "lock"]:
        await asyncio.to_thread(mark_lock_waits, capture, target, process, waits)
    return process


@asynccontextmanager
async def _within_pause_budget(capture: Capture, target: TargetProcess) -> AsyncIterator[None]:
    """Waits until dumps may pause the target again, and then charges this one's pause."""
    budget, paused_before = capture.node.dump_budget(target), capture.paused_seconds_of(target)
    async with budget.lock:
        if budget.seconds_left <= 0:
            await first_of(capture.stop, timeout=budget.seconds_to_refill)
        try:
            yield
        finally:
            paused = capture.paused_seconds_of(target) - paused_before
            budget.charge(paused)
    if paused > 2 * DUMP_BURST_SECONDS:
        capture.warn(WarningCode.TARGET_SLOWED, f"This dump paused pid {target.pid} for {paused:.2f} s.")
