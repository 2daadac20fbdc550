"""What is rendered: one process's result, or the merged results of a batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from fleetprof.common.errors import Notice, Problem
from fleetprof.common.globs import has_labels
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import Kind
from fleetprof.model.records import ProcessInfo
from fleetprof.model.summary import MissingMember
from fleetprof.profile.fleet.members import rank_of
from fleetprof.profile.fleet.merge import Merger
from fleetprof.profile.model import Profile

# A node and a pid.
MemberKey = tuple[str, int | None]


class LoadedResult(NamedTuple):
    profile: Profile
    missing: Sequence[MissingMember] = ()
    # The members that have a result, but exited before their capture was over.
    exited: Collection[MemberKey] = ()

    def load(self, labels: dict[str, str]) -> "LoadedResult":
        return self


class ResultSource(Protocol):
    def load(self, labels: dict[str, str]) -> LoadedResult:
        """Of the missing members, it has only those that may have these labels."""


class _Absent(NamedTuple):
    member: MissingMember
    # A member that failed early may have only its node's labels.
    labels: Mapping[str, str] = {}
    has_all_labels: bool = False

    def may_have(self, wanted: dict[str, str]) -> bool:
        known = {key: glob for key, glob in wanted.items() if self.has_all_labels or key in self.labels}
        return has_labels(self.labels, known)


class MergedBatch(NamedTuple):
    profile: Profile
    absent: list[_Absent]
    exited: set[MemberKey]

    def load(self, labels: dict[str, str]) -> LoadedResult:
        missing = [each.member for each in self.absent if each.may_have(labels)]
        return LoadedResult(self.profile, missing, self.exited)


class BatchMerger:
    def __init__(self, kind: Kind) -> None:
        self._merger = Merger(kind)
        self._absent: list[_Absent] = []
        self._exited: set[MemberKey] = set()

    def add(self, key: MemberKey, profile: Profile) -> None:
        has_exited = any(warning.code == WarningCode.TARGET_EXITED for warning in profile.warnings)
        self._merger.add(profile)
        if has_exited:
            self._exited.add(key)

    def add_failure(
        self,
        key: MemberKey,
        id: str,
        why: Problem,
        process: ProcessInfo | None,
        node_labels: Mapping[str, str],
    ) -> None:
        rank = rank_of(process.labels) if process else None
        member = MissingMember(
            node_id=key[0], pid=key[1], profiling_id=id, code=why.code, detail=why.detail, rank=rank
        )
        self._absent.append(_Absent(member, process.labels if process else node_labels, process is not None))

    def result(self, missing_nodes: Mapping[str, Notice], warnings: Iterable[Notice]) -> MergedBatch:
        """The nodes that didn't answer are listed as missing, and so not among the warnings."""
        profile, said = self._merger.result(), {ErrorCode.AGENT_UNREACHABLE, ErrorCode.HOST_UNREACHABLE}
        profile.warnings += [each for each in warnings if each.code not in said]
        nodes = [
            _Absent(MissingMember(node_id=node_id, code=why.code, detail=why.detail))
            for node_id, why in missing_nodes.items()
        ]
        return MergedBatch(profile, nodes + self._absent, self._exited)
