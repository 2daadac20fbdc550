"""What every format renders."""

from dataclasses import dataclass
from functools import cached_property

from fleetprof.model.summary import Summary
from fleetprof.profile.model import Profile
from fleetprof.profile.summarize import summarize
from fleetprof.text import plural


@dataclass
class Report:
    profile: Profile
    # The profiling_id or batch_id, shown so that a saved file leads back to its capture.
    source_id: str = ""
    # A merged profile has lost the order of its samples, so the viewer doesn't offer to show it.
    merged: bool = False

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.profile)

    @property
    def title(self) -> str:
        what = "stacks" if self.profile.kind == "stacks" else f"{self.profile.kind} profile"
        processes = self.profile.processes
        if len(processes) != 1:
            return f"{what} of {plural(len(processes), 'process')}"
        where = f" on {processes[0].node_id}" if processes[0].node_id else ""
        return f"{what} of pid {processes[0].pid}{where}"
