"""A part of a capture that was taken on one plan."""

from dataclasses import dataclass

from fleetprof_workers.agent.samplers.pyspy.output import Recording
from fleetprof_workers.agent.samplers.pyspy.planner import Plan, pause_of

# py-spy's progress bar is redrawn 20 times a second, so on average it is half of that behind.
_BAR_LAG_SECONDS = 0.025


@dataclass
class RecordedSegment:
    """What one py-spy run gave."""

    plan: Plan
    # running, all or gil
    threads: str
    elapsed: float
    ticks: int
    # Its `RunCost`.
    spent_seconds: float
    recording: Recording

    @property
    def paused_seconds(self) -> float:
        if not (self.plan.pausing and self.ticks):
            return 0.0
        return min(self.ticks * pause_of(self.spent_seconds / self.ticks), self.elapsed)


def count_ticks(shown: int, seconds: float, recording: Recording) -> int:
    """`shown` is the progress bar's last count. A tick that found no thread running leaves no sample."""
    ticks = shown + int(shown / seconds * _BAR_LAG_SECONDS) if seconds > 1 else shown
    return max([ticks, *(len(thread.samples) for thread in recording.threads)])
