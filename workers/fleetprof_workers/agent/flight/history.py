"""All that the flight recorder knows of one process."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetprof.model.recorders import RECORDING_RATE, Assignment
from fleetprof.profile.process_exit import Exit
from fleetprof_workers.agent.flight.exit_watch import ExitWatch, OomCounts, OomKills
from fleetprof_workers.agent.flight.ring import Ring
from fleetprof_workers.agent.flight.stalls import StallWatch
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, SampleReport

# Roughly what the agent and the reader hold for a process, besides its samples.
_OVERHEAD_BYTES = 4096


@dataclass(eq=False)
class History:
    """Times are on the monotonic clock."""

    target: TargetProcess
    process_key: str
    recorders: Sequence[Assignment]
    ring: Ring = field(default_factory=Ring)
    probe: Dumped | None = None
    # Its number in the reader's plan, while it is in it.
    serial: int | None = None
    # Why it can't be read, as a phrase that can follow "it".
    obstacle: str = ""
    retry_at: float = 0.0
    exit_watch: ExitWatch | None = None
    # The last counts of `exit_watch`, which are needed after the watch has closed.
    oom_counts: OomCounts = field(default_factory=dict)
    # The OOM kills that were counted when it ended. Its own may be among them.
    oom_kills: OomKills | None = None
    rss_bytes: int = 0
    exit: Exit | None = None
    # The task that completes `exit`, once the last samples have come.
    examination: asyncio.Task[None] | None = None
    ended_at: float | None = None
    # Its last seconds are kept until then, whatever the recorders' `keep`.
    held_until: float = 0.0
    stalls: StallWatch | None = None
    # Ticks a second: what the memory budget allows, and what it has had lately.
    wanted_rate: int = RECORDING_RATE
    rate: float = RECORDING_RATE
    # Its rate was lowered because each tick delays it too much.
    is_spared: bool = False

    @property
    def keep(self) -> float:
        return max(recorder.keep for recorder in self.recorders)

    @property
    def size(self) -> int:
        return self.ring.size + _OVERHEAD_BYTES

    def add(self, message: SampleReport) -> None:
        self.ring.add(message)
        self.rss_bytes = message["rss_bytes"] or self.rss_bytes
        if self.exit_watch and (timeout := message.get("worker_timeout")):
            self.exit_watch.watch_heartbeat(timeout)
        if not any(recorder.for_stalls for recorder in self.recorders):
            self.stalls = None
        elif self.stalls or message.get("restarts"):
            self.stalls = self.stalls or StallWatch(self.target)
            self.stalls.add(message)

    def unfollow(self) -> None:
        self.serial = self.stalls = None
        self.ring.seal()
