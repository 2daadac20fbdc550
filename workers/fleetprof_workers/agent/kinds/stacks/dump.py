"""One dump of one process, within its budget of pauses."""

import asyncio

from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Process, SampleRun
from fleetprof_workers.agent.capture.budget import DUMP_BURST_SECONDS
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.waits.locks import mark_lock_waits
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import Sampler
from fleetprof_workers.agent.supervised.runner import first_of


async def dump(capture: Capture, sampler: Sampler, target: Target) -> Process:
    budget, paused_before = capture.node.dump_budget(target), capture.paused_seconds_of(target)
    async with budget.lock:
        # Any other dump is taken at once, without pausing.
        if capture.options.must_pause and budget.seconds_left <= 0:
            await first_of(capture.stop, timeout=budget.seconds_to_refill)
        async with capture.node.dump_slots.hold(capture.stop, in_batch=capture.in_batch):
            try:
                process = await sampler.dump(capture, target, budget.seconds_left)
            finally:
                budget.charge(paused := capture.paused_seconds_of(target) - paused_before)
    if paused > 2 * DUMP_BURST_SECONDS:
        capture.warn(WarningCode.TARGET_SLOWED, f"This dump paused pid {target.pid} for {paused:.2f} s.")
    for thread in process.threads:
        assert thread.dump
        thread.runs = [SampleRun(thread.dump.stack, 1, 1.0)]
    if waits := [(t, t.dump.stack) for t in process.threads if t.dump and t.dump.activity == "lock"]:
        await asyncio.to_thread(mark_lock_waits, capture, target, process, waits)
    return process
