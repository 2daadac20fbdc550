"""py-spy as a `Sampler`."""

import asyncio

from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.base import Caveat, Collector, Probe
from fleetprof_workers.agent.samplers.pyspy.collector import PySpyCollector
from fleetprof_workers.agent.samplers.pyspy.dump import dump_process
from fleetprof_workers.agent.samplers.pyspy.event_loops import add_event_loops
from fleetprof_workers.agent.samplers.pyspy.program import PySpy
from fleetprof_workers.agent.supervised.runner import Runner


class PySpySampler:
    def __init__(self, runner: Runner, program: str | None) -> None:
        self._pyspy = PySpy(runner, program)

    def locate(self) -> str:
        """Raises `tool_missing` if py-spy isn't installed."""
        return self._pyspy.program()

    async def probe(self, target: TargetProcess) -> Probe:
        threads = len((await self._pyspy.dump(target)).threads)
        obstacle = self._pyspy.obstacle_to_thread_states(target, pausing=False)
        if obstacle is None:
            return Probe("py-spy", threads)
        detail = f"CPU profiles by py-spy cover only the holder of the GIL, because {obstacle}."
        return Probe("py-spy", threads, (Caveat("threads", detail, "Kind `wall` shows every thread."),))

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        process = await dump_process(self._pyspy, capture, target)
        add_event_loops(capture, process)
        return process

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        collector = PySpyCollector(self._pyspy, capture, target, stop)
        await collector.run(duration, lock)
        return collector
