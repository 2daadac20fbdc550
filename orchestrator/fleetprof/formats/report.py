"""The input of every renderer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fleetprof.formats.shared import wording
from fleetprof.model.summary import MissingMember, Summary
from fleetprof.profile.model import Profile
from fleetprof.profile.summary.summarize import summarize, summarize_batch


@dataclass
class Report:
    profile: Profile
    # The profiling_id or batch_id, shown so that a saved file can be traced to its capture.
    source_id: str = ""
    # A merged profile has lost the order of its samples, so the viewer doesn't offer to show it.
    merged: bool = False
    missing: Sequence[MissingMember] = ()

    @cached_property
    def summary(self) -> Summary:
        if self.merged:
            return summarize_batch(self.profile, self.missing, self.source_id)
        return summarize(self.profile, self.source_id)

    @property
    def title(self) -> str:
        processes = [(process.node_id, process.pid) for process in self.profile.processes]
        return wording.title(self.profile.kind, processes, len(self.missing))
