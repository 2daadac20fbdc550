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
from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.model import Profile
from fleetprof.rendering.sources import BatchMerger, LoadedResult, MergedBatch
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

    # A `MergedBatch`.
    pickled: bytes

    @property
    def size(self) -> int:
        return len(self.pickled)

    def load(self, labels: dict[str, str]) -> LoadedResult:
        merged: MergedBatch = pickle.loads(self.pickled)
        return merged.load(labels)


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
    merger = BatchMerger(batch.spec.kind)
    failures: list[Problem] = []
    read = 0
    for member in chain.from_iterable(part.members for part in parts):
        read, record = read + 1, member.record
        try:
            profile = _profile_of(member)
            merger.add((record.node, record.outcome.pid) if record else ("", None), profile)
        except FleetprofError as error:
            failures.append(error.problem)
            if record:
                key = record.node, record.spec.pid
                merger.add_failure(key, member.id, error.problem, record.process, record.spec.node_labels)
            else:
                merger.add_failure(("", None), member.id, error.problem, None, {})
    if read < batch.members:
        raise FleetprofError(
            ErrorCode.NOT_FOUND, "The batch was deleted while it was being read.", "Submit it again."
        )
    if read == len(failures):
        damaged = next((why for why in failures if why.code == ErrorCode.UNSUPPORTED_DATA), None)
        raise FleetprofError(**vars(damaged)) if damaged else evicted()
    missing_nodes = {
        node_id: Notice(code=ErrorCode.AGENT_UNREACHABLE, detail=why)
        for node_id, why in batch.resolution.missing_nodes.items()
    }
    return PackedMerge(pickle.dumps(merger.result(missing_nodes, batch.resolution.warnings)))


def _profile_of(member: MemberResult) -> Profile:
    if member.record is None:
        raise FleetprofError(ErrorCode.NOT_FOUND, "It has been deleted.")
    if member.packed is not None:
        return open_profile(member.record, member.packed)
    if error := member.record.error:
        raise FleetprofError(error.code, error.detail)
    raise why_no_result(member.record)
