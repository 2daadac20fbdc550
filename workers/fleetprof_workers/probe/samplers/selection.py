"""Chooses the sampler for each target: ours where it can read it, and otherwise py-spy."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from fleetprof.model.codes import WarningCode
from fleetprof.model.kinds import PAUSE_EFFECT
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture, NodeResources
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import (
    Caveat,
    Collector,
    Probe,
    Sampler,
    Unsupported,
    warn_no_native,
)
from fleetprof_workers.probe.samplers.builtin.sampler import BuiltinSampler
from fleetprof_workers.probe.supervised.fork_server import ForkServer

if TYPE_CHECKING:
    from fleetprof_workers.probe.samplers.pyspy.sampler import PySpySampler

Value = TypeVar("Value")

_PAUSING = f"py-spy pauses every thread for each sample. {PAUSE_EFFECT}"
_NONPAUSING = "py-spy takes fewer samples and sees no tasks, and a stack that it reads may be torn."


class Samplers:
    """A `Sampler` that passes each call to one of the two."""

    def __init__(self, node: NodeResources, readers: ForkServer | None = None) -> None:
        """`readers` is the readers' fork server, if that has been started early."""
        self._node = node
        self._builtin = BuiltinSampler(readers) if node.settings.sampler == "builtin" else None

    @cached_property
    def pyspy(self) -> "PySpySampler":
        """Most captures don't need it, and a probe that is sent to a host compiles all that it imports."""
        from fleetprof_workers.probe.samplers.pyspy.sampler import PySpySampler

        return PySpySampler(self._node.runner, self._node.settings.py_spy)

    def close(self) -> None:
        if self._builtin:
            self._builtin.close()

    async def probe(self, target: TargetProcess) -> Probe:
        try:
            return await (self._builtin or self.pyspy).probe(target)
        except Unsupported as reason:
            probe = await self.pyspy.probe(target)
            detail = f"py-spy will sample it, because {reason}. {_NONPAUSING}"
            caveat = Caveat("sampler", detail, "Use a final release of CPython 3.8 or later.")
            return probe._replace(caveats=(caveat, *probe.caveats))

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        return await self._use(capture, target, lambda sampler: sampler.dump(capture, target))

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        return await self._use(
            capture, target, lambda sampler: sampler.record(capture, target, stop, duration, lock)
        )

    async def _use(
        self, capture: Capture, target: TargetProcess, call: Callable[[Sampler], Awaitable[Value]]
    ) -> Value:
        reason = ""
        if self._builtin:
            try:
                return await call(self._builtin)
            except Unsupported as error:
                reason = str(error)
        value = await call(self.pyspy)
        if reason:
            cost = _PAUSING if capture.options.must_pause else _NONPAUSING
            detail = f"Pid {target.pid} was read by py-spy, because {reason}. {cost}"
            capture.warn(WarningCode.SAMPLER_FALLBACK, detail)
        if capture.options.native:
            warn_no_native(capture, target.pid, "only the builtin sampler reads them")
        return value
