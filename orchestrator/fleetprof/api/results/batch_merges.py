"""Merges a batch's results as they stream from the store, and caches the merge briefly."""

import asyncio
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from fleetprof.api.results.lanes import LARGE_BYTES, Lanes
from fleetprof.api.results.stored_result import evicted, open_profile, profile_bytes, why_no_result
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.summary import MissingMember
from fleetprof.profile.fleet.members import rank_of
from fleetprof.profile.fleet.merge import Merger
from fleetprof.profile.model import Profile
from fleetprof.store.batches import Batches, MemberResult
from fleetprof.store.stored_record import StoredRecord

# People ask for a batch in several formats in a row, and merging a thousand members takes seconds.
_CACHED_MERGES = 2
_CACHE_SECONDS = 60.0
# A merge outlives its last request by this long, so that a client that timed out and retries still finds it.
_RETRY_SECONDS = 2.0
# What a member costs besides its profile.
_MEMBER_BYTES = 500


class PackedMerge(NamedTuple):
    """As bytes, so that the API's own process never has to build a large one."""

    # The profile, and each missing node or member with its record, if it has one.
    pickled: bytes
    # The node and pid of each member that has a result, but exited before its capture was over.
    exited: frozenset[tuple[str, int | None]]

    @property
    def size(self) -> int:
        return len(self.pickled)

    def load(self, labels: dict[str, str]) -> tuple[Profile, list[MissingMember]]:
        profile, missing = pickle.loads(self.pickled)
        return profile, [entry for entry, record in missing if _may_have(record, labels)]


class _Members(NamedTuple):
    members: list[MemberResult]

    @property
    def size(self) -> int:
        size = 0
        for member in self.members:
            size += _MEMBER_BYTES + (profile_bytes(member.packed) if member.packed else 0)
            if size > LARGE_BYTES:
                break
        return size


@dataclass
class _SharedMerge:
    task: asyncio.Task[PackedMerge]
    waiters: int = 0
    abandon: asyncio.TimerHandle | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.task.cancelling() or (self.task.done() and self.task.exception()))

    async def result(self) -> PackedMerge:
        if self.abandon:
            self.abandon.cancel()
        self.waiters += 1
        try:
            return await asyncio.shield(self.task)
        finally:
            self.waiters -= 1
            if not (self.waiters or self.task.done()):
                self.abandon = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.task.cancel)


class BatchMerges:
    def __init__(self, batches: Batches, lanes: Lanes) -> None:
        self._batches, self._lanes = batches, lanes
        self._cache: dict[tuple[str, int], _SharedMerge] = {}

    async def of(self, batch: StoredRecord) -> PackedMerge:
        # A final batch changes only by losing results.
        key = (batch.id, batch.n_results)
        merge = self._cache.get(key)
        if merge is None or merge.has_failed:
            parts = (_Members(members) async for members in self._batches.results(batch))
            task = asyncio.create_task(self._lanes.run(partial(_merge, batch), parts))
            merge = self._cache[key] = _SharedMerge(task)
            asyncio.get_running_loop().call_later(_CACHE_SECONDS, self._cache.pop, key, None)
            while len(self._cache) > _CACHED_MERGES:
                del self._cache[next(iter(self._cache))]
        return await merge.result()


def _merge(batch: StoredRecord, parts: Iterable[_Members]) -> PackedMerge:
    merger = Merger(batch.spec.kind)
    # The members that have no usable result, each with the reason.
    absent: list[tuple[MemberResult, FleetprofError]] = []
    exited = set()
    read = 0
    for member in chain.from_iterable(part.members for part in parts):
        read += 1
        try:
            profile = _profile_of(member)
            has_exited = any(warning.code == WarningCode.TARGET_EXITED for warning in profile.warnings)
            merger.add(profile)
            if (record := member.record) and has_exited:
                exited.add((record.node, record.outcome.pid))
        except FleetprofError as error:
            # Without its packed result, so that the merge doesn't keep it in memory.
            absent.append((member._replace(packed=None), error.with_traceback(None)))
    if read < batch.members:
        raise FleetprofError(
            ErrorCode.NOT_FOUND, "The batch was deleted while it was being read.", "Submit it again."
        )
    if read == len(absent):
        raise next((why for _, why in absent if why.code == ErrorCode.UNSUPPORTED_DATA), evicted())
    profile = merger.result()
    # The nodes that didn't answer are listed as missing, and not as warnings.
    missing: list[tuple[MissingMember, StoredRecord | None]] = [
        (MissingMember(node_id=node_id, code=ErrorCode.AGENT_UNREACHABLE, detail=why), None)
        for node_id, why in batch.resolution.missing_nodes.items()
    ]
    missing += [(_missing(member, why), member.record) for member, why in absent]
    profile.warnings += [
        note for note in batch.resolution.warnings if note.code != ErrorCode.AGENT_UNREACHABLE
    ]
    return PackedMerge(pickle.dumps((profile, missing)), frozenset(exited))


def _profile_of(member: MemberResult) -> Profile:
    if member.record is None:
        raise FleetprofError(ErrorCode.NOT_FOUND, "It has been deleted.")
    if member.packed is not None:
        return open_profile(member.record, member.packed)
    if error := member.record.error:
        raise FleetprofError(error.code, error.detail)
    raise why_no_result(member.record)


def _missing(member: MemberResult, why: FleetprofError) -> MissingMember:
    node_id, pid = (member.record.node, member.record.spec.pid) if member.record else ("", None)
    process = member.record.process if member.record else None
    rank = rank_of(process.labels) if process else None
    return MissingMember(
        node_id=node_id, pid=pid, profiling_id=member.id, code=why.code, detail=why.detail, rank=rank
    )


def _may_have(member: StoredRecord | None, labels: dict[str, str]) -> bool:
    """A member that failed early may have only its node's labels. It counts unless those exclude it."""
    if not (labels and member):
        return True
    if process := member.process:
        return has_labels(process.labels, labels)
    known = member.spec.node_labels
    return has_labels(known, {key: glob for key, glob in labels.items() if key in known})
