"""Counts CPU time by library where native stacks are not wanted. The kernel's timer does it without us."""

import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.perf_events import AddressEvent
from fleetprof_workers.probe.native.libraries import Libraries, library_of
from fleetprof_workers.probe.samplers.builtin.reader.tracks import Track

_RATE, _MAX_THREADS = 49, 64
# The timer is set anew each time that its thread gets a core. So a thread has one only while it runs for
# this long at a time, on average.
_LEAST_BURST_NANOSECONDS = 1_000_000


class LibraryTimes:
    def __init__(self, space: AddressSpace) -> None:
        self._libraries, self._interpreter = Libraries(space.pid, space.memory), space.interpreter
        self._events: dict[Track, AddressEvent] = {}
        # Each thread's run time and arrivals on a core, at the last `follow`.
        self._counts: dict[Track, tuple[int, int]] = {}
        # A seccomp filter may kill us for trying, unless it was written for a process that has this right.
        is_filtered = procfs.status(os.getpid()).get("Seccomp", "0") != "0"
        is_allowed = not is_filtered or procfs.capabilities("self") & procfs.CAP_PERFMON
        self._is_refused = not (arch.IS_KNOWN and is_allowed)

    def close(self) -> None:
        while self._events:
            self._events.popitem()[1].close()

    def take(self) -> dict[str, float]:
        """The interpreter's own time, and any that is in no library, is under the empty name."""
        seconds = Counter[str]()
        for address in (address for event in self._events.values() for address in event.take()):
            mapping = self._libraries.code_at(address)
            seconds[
                library_of(mapping) if mapping and not self._interpreter.search(mapping.path) else ""
            ] += 1
        return {library: count / _RATE for library, count in seconds.items()}

    def follow(self, tracks: Collection[Track]) -> None:
        """Call it after `take`, with the threads that have run lately."""
        before, self._counts = self._counts, {t: (t.run_time, int(t.schedstat.split()[2])) for t in tracks}
        busy = [
            track
            for track, (run_time, arrivals) in self._counts.items()
            if track in before
            and run_time - before[track][0] > _LEAST_BURST_NANOSECONDS * max(arrivals - before[track][1], 5)
        ][:_MAX_THREADS]
        for track in self._events.keys() - busy:
            self._events.pop(track).close()
        for track in () if self._is_refused else busy - self._events.keys():
            try:
                with suppress(ProcessLookupError):
                    self._events[track] = AddressEvent(track.thread.thread_id, _RATE)
            except (OSError, MemoryError):
                self._is_refused = True
