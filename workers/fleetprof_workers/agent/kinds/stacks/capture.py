"""Kind `stacks`: every thread's stack at one moment."""

import asyncio
import time

from fleetprof.common.errors import FleetprofError
from fleetprof.profile.model import Process, SampleRun
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.lock_waits import mark_lock_waits
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import Sampler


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
    async with capture.node.dump_slots.hold(capture.stop, in_batch=capture.in_batch):
        process = await sampler.dump(capture, target)
    for thread in process.threads:
        assert thread.dump
        thread.runs = [SampleRun(thread.dump.stack, 1, 1.0)]
    if waits := [(t, t.dump.stack) for t in process.threads if t.dump and t.dump.activity == "lock"]:
        await asyncio.to_thread(mark_lock_waits, capture, target, waits)
    return process
