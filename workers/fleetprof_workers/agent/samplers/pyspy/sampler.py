"""py-spy as a `Sampler`."""

import asyncio

from fleetprof.profile.model import Process
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.base import Caveat, Probe, Recorder
from fleetprof_workers.agent.samplers.pyspy.dump import dump_process
from fleetprof_workers.agent.samplers.pyspy.event_loops import add_event_loops
from fleetprof_workers.agent.samplers.pyspy.program import PySpy
from fleetprof_workers.agent.samplers.pyspy.recorder import PySpyRecorder
from fleetprof_workers.agent.supervised.runner import Runner

_OTHER_NAMESPACE = Caveat(
    "namespace",
    "It has its own PID namespace, which the agent won't enter. CPU profiles cover only the holder of the "
    "GIL, and there are no native frames.",
    "Give the agent CAP_SYS_ADMIN. It stays out of containers that have CAP_SYS_PTRACE, which could take "
    "over a profiler inside them.",
)
_OTHER_MOUNTS = Caveat(
    "namespace",
    "It is not in the agent's mount namespace. Before Python 3.11, CPU profiles then cover only the holder "
    "of the GIL.",
    "Give the agent CAP_SYS_ADMIN.",
)


class PySpySampler:
    def __init__(self, runner: Runner, program: str | None) -> None:
        self._pyspy = PySpy(runner, program)

    def locate(self) -> str:
        """Raises `tool_missing` if py-spy isn't installed."""
        return self._pyspy.program()

    async def probe(self, target: Target) -> Probe:
        threads = len((await self._pyspy.dump(target)).threads)
        caveat = _OTHER_MOUNTS if self._pyspy.knows_thread_ids(target) else _OTHER_NAMESPACE
        return Probe("py-spy", threads, (caveat,) if self._pyspy.lacks_rights_for(target) else ())

    async def dump(self, capture: Capture, target: Target) -> Process:
        process = await dump_process(self._pyspy, capture, target)
        add_event_loops(capture, process)
        return process

    async def record(
        self, capture: Capture, target: Target, stop: asyncio.Event, duration: float, lock: int
    ) -> Recorder:
        recorder = PySpyRecorder(self._pyspy, capture, target, stop)
        await recorder.run(duration, lock)
        return recorder
