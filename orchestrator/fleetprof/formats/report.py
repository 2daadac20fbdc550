"""The input of every renderer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fleetprof.formats.shared import wording
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.next_step import Option
from fleetprof.model.summary import MissingMember, Summary
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.fleet.ranks import ranks_in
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
    # As `Summary.view`.
    view: Mapping[str, Option] = field(default_factory=dict)
    # False if the user chose only some of a job's ranks.
    whole_job: bool = True

    @cached_property
    def summary(self) -> Summary:
        steps = NextSteps(self.source_id, self.view)
        if self.merged:
            return summarize_batch(self.profile, self.missing, steps, whole_job=self.whole_job)
        if self.profile.kind in DUMP_KINDS and len(ranks_in(self.profile)) > 1:
            # A launcher with its subprocesses. It has only its own node's ranks.
            return summarize_batch(self.profile, steps=steps, whole_job=False)
        return summarize(self.profile, steps)

    @property
    def title(self) -> str:
        processes = [(process.node_id, process.pid) for process in self.profile.processes]
        return wording.title(self.profile.kind, processes, len(self.missing))
