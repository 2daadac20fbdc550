"""Kind `stacks`: every thread's stack at one moment, or at several."""

import asyncio
import time

from fleetprof.common.errors import FleetprofError
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.stacks.observation import observe
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.samplers.base import Sampler


async def capture_stacks(capture: Capture, sampler: Sampler) -> None:
    began = time.monotonic()
    capture.began_at(began)
    if not capture.options.subprocesses:
        capture.profile.processes.append(await observe(capture, sampler, capture.target))
    else:
        members = list(capture.new_members(set()))
        if len(members) > capture.node.settings.max_subprocesses:
            del members[capture.node.settings.max_subprocesses :]
            capture.skip_for_limit()
        observations = (observe(capture, sampler, member) for member in members)
        outcomes = await asyncio.gather(*observations, return_exceptions=True)
        has_any = any(isinstance(outcome, ProfiledProcess) for outcome in outcomes)
        for member, outcome in zip(members, outcomes, strict=True):
            if isinstance(outcome, ProfiledProcess):
                capture.profile.processes.append(outcome)
            elif isinstance(outcome, FleetprofError) and has_any:
                capture.skip(member.pid, outcome)
            else:
                raise outcome
        if not members:
            raise checks.not_python(capture.target)
        capture.skip_other_programs()
    capture.profile.elapsed = time.monotonic() - began
