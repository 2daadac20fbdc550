"""The CPU time that a process's descendants use while it is sampled."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from fleetprof.profile.model import ProfiledProcess, UnprofiledChild
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.process.interpreter import recognise
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.supervised.runner import first_of

_READING_SECONDS = 0.25
# Between two readings we rest for at least this many times as long as one takes.
_REST_RATIO = 100
_MAX_LISTED = 256
# A child that has ended is listed only if it was seen to use this much CPU time.
_NOTABLE_SECONDS = 0.05

# A pid and its start time.
_Key = tuple[int, int]


class ChildUse:
    """It reads now and then, because the counts are lost when the target exits."""

    def __init__(self, settings: ProbeSettings, target: TargetProcess) -> None:
        self._settings, self._target = settings, target
        self._first: dict[_Key, procfs.Stat] | None = None
        self._last: dict[_Key, procfs.Stat] = {}
        self._children: dict[_Key, UnprofiledChild] = {}
        # Of all descendants, the ended ones too, at the first reading and since.
        self._total_at_first = self._total = 0.0

    @asynccontextmanager
    async def measuring(self) -> AsyncIterator[None]:
        done = asyncio.Event()

        async def keep_reading() -> None:
            rest = _READING_SECONDS
            while not done.is_set():
                await first_of(done, timeout=rest)
                rest = max(_READING_SECONDS, _REST_RATIO * await asyncio.to_thread(self._read))

        await asyncio.to_thread(self._read)
        reading = asyncio.create_task(keep_reading())
        try:
            yield
        finally:
            done.set()
            await reading

    def add_to(self, process: ProfiledProcess, profiled: Mapping[_Key, float]) -> None:
        """`profiled` has the CPU time of the descendants that are in the profile themselves."""
        children = [child for key, child in self._children.items() if key not in profiled]
        process.children = sorted(children, key=lambda child: -child.cpu_seconds)[:_MAX_LISTED]
        known = sum(child.cpu_seconds for child in process.children) + sum(profiled.values())
        process.other_children_cpu_seconds = round(max(self._total - known, 0.0), 2)

    def _read(self) -> float:
        """Returns the CPU time that it took. Parents come first, so no ended child is counted twice."""
        began, root = time.thread_time(), procfs.stat(self._target.pid)
        stats = {
            (pid, stat.start_ticks): stat
            for pid in procfs.descendants(self._target.pid)
            if (stat := procfs.stat(pid))
        }
        if root and root.start_ticks == self._target.start_ticks:
            total = root.reaped_seconds + sum(s.cpu_seconds + s.reaped_seconds for s in stats.values())
            if self._first is None:
                self._first, self._total_at_first = stats, total
            # The sum falls when a child is orphaned, or ends without being waited for.
            self._total = max(self._total, total - self._total_at_first)
            self._note(stats, self._first)
        return time.thread_time() - began

    def _note(self, stats: dict[_Key, procfs.Stat], first: dict[_Key, procfs.Stat]) -> None:
        living = {key: stat for key, stat in stats.items() if not stat.is_dead}
        for key, stat in living.items():
            pid, before = key[0], self._last.get(key)
            # An exec changes these.
            if not before or (before.name, before.is_fork) != (stat.name, stat.is_fork):
                command = policy.shown_command(self._settings, pid)
                self._children[key] = UnprofiledChild(
                    pid=pid, command=command, cpu_seconds=0, python=bool(recognise(pid))
                )
            at_first = first[key].cpu_seconds if key in first else 0.0
            self._children[key].cpu_seconds = round(stat.cpu_seconds - at_first, 2)
        for key in self._last.keys() - living.keys():
            if self._children[key].cpu_seconds < _NOTABLE_SECONDS:
                del self._children[key]
        self._last = living
