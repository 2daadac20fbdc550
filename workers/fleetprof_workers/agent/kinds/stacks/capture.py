"""Kind `stacks`: every thread's stack at one moment."""

import asyncio
import time

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Process, SampleRun
from fleetprof_workers.agent.capture.budget import DUMP_BURST_SECONDS
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.lock_waits import mark_lock_waits
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import Sampler
from fleetprof_workers.agent.supervised.runner import first_of


async def capture_stacks(capture: Capture, sampler: Sampler) -> None:
    began = time.monotonic()
    capture.began_at(began)
    if not capture.options.subprocesses:
        capture.profile.processes.append(await _dump(capture, sampler, capture.target))
    else:
        members = list(capture.new_members(set()))
        if len(members) > capture.node.settings.max_subprocesses:
            del members[capture.node.settings.max_subprocesses :]
            capture.skip_for_limit()
        outcomes = await asyncio.gather(
            *(_dump(capture, sampler, m) for m in members), return_exceptions=True
        )
        for member, outcome in zip(members, outcomes, strict=True):
            if isinstance(outcome, Process):
                capture.profile.processes.append(outcome)
            elif isinstance(outcome, FleetprofError) and any(isinstance(o, Process) for o in outcomes):
                capture.skip(member.pid, outcome)
            else:
                raise outcome
        if not members:
            raise checks.not_python(capture.target)
    capture.profile.elapsed = time.monotonic() - began


async def _dump(capture: Capture, sampler: Sampler, target: Target) -> Process:
    budget = capture.node.dump_budget(target)
    async with budget.lock:
        # Any other dump is taken at once, without pausing.
        if capture.options.must_pause and budget.seconds_left <= 0:
            await first_of(capture.stop, timeout=budget.seconds_to_refill)
        async with capture.node.dump_slots.hold(capture.stop, in_batch=capture.in_batch):
            try:
                process = await sampler.dump(capture, target, budget.seconds_left)
            finally:
                budget.charge(paused := capture.paused_seconds_of(target))
    if paused > 2 * DUMP_BURST_SECONDS:
        capture.warn(WarningCode.TARGET_SLOWED, f"This dump paused pid {target.pid} for {paused:.2f} s.")
    for thread in process.threads:
        assert thread.dump
        thread.runs = [SampleRun(thread.dump.stack, 1, 1.0)]
    if waits := [(t, t.dump.stack) for t in process.threads if t.dump and t.dump.activity == "lock"]:
        await asyncio.to_thread(mark_lock_waits, capture, target, waits)
    return process
