"""py-spy as a `Sampler`."""

import asyncio
from collections.abc import Iterator

from fleetprof.profile.model import Process
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import Caveat, Recorder
from fleetprof_workers.agent.samplers.pyspy.dump import dump_process
from fleetprof_workers.agent.samplers.pyspy.program import PySpy
from fleetprof_workers.agent.samplers.pyspy.recorder import PySpyRecorder
from fleetprof_workers.agent.supervised.runner import Runner


class PySpySampler:
    name = "py-spy"

    def __init__(self, runner: Runner, program: str | None) -> None:
        self._pyspy = PySpy(runner, program)

    def locate(self) -> str:
        return self._pyspy.program()

    async def probe(self, target: Target) -> int:
        return len(await self._pyspy.dump(target))

    async def dump(self, capture: Capture, target: Target) -> Process:
        return await dump_process(self._pyspy, capture, target)

    def recorder(self, capture: Capture, target: Target, stop: asyncio.Event) -> Recorder:
        return PySpyRecorder(self._pyspy, capture, target, stop)

    def caveats(self, target: Target) -> Iterator[Caveat]:
        if not self._pyspy.knows_thread_ids(target):
            yield Caveat(
                "namespace",
                "It has its own PID namespace, which the agent won't enter. CPU profiles cover only the "
                "holder of the GIL, and there are no native frames.",
                "Give the agent CAP_SYS_ADMIN. It stays out of containers that have CAP_SYS_PTRACE, "
                "which could take over a profiler inside them.",
            )
