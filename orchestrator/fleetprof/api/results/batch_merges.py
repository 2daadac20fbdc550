"""Merges a batch's results as they stream from the store, and caches the merge briefly."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fleetprof.api.results.stored_result import evicted, open_result, why_no_result
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.model.codes import ErrorCode
from fleetprof.model.summary import MissingMember
from fleetprof.profile.fleet.members import rank_of
from fleetprof.profile.fleet.merge import Merger
from fleetprof.profile.model import Profile
from fleetprof.store.batches import Batches, MemberResult
from fleetprof.store.stored_record import StoredRecord

# People ask for a batch in several formats in a row, and merging a thousand members takes seconds.
_CACHED_MERGES = 2
_CACHE_SECONDS = 60.0


@dataclass
class Merged:
    profile: Profile
    missing_nodes: dict[str, str]
    # The members that have no usable result, each with the reason.
    absent: list[tuple[MemberResult, FleetprofError]]

    def missing(self, labels: dict[str, str]) -> list[MissingMember]:
        nodes = self.missing_nodes.items()
        return [
            *(
                MissingMember(node_id=node_id, code=ErrorCode.AGENT_UNREACHABLE, detail=why)
                for node_id, why in nodes
            ),
            *(_missing(member, why) for member, why in self.absent if _may_have(member.record, labels)),
        ]


class BatchMerges:
    def __init__(self, batches: Batches, off_loop: Callable[..., Awaitable[Any]]) -> None:
        self._batches, self._off_loop = batches, off_loop
        self._cache: dict[tuple[str, int], asyncio.Task[Merged]] = {}

    async def of(self, batch: StoredRecord) -> Merged:
        # A final batch changes only by losing results.
        key = (batch.id, batch.n_results)
        task = self._cache.get(key)
        if task is None or (task.done() and task.exception()):
            task = self._cache[key] = asyncio.create_task(self._merge(batch))
            asyncio.get_running_loop().call_later(_CACHE_SECONDS, self._cache.pop, key, None)
            while len(self._cache) > _CACHED_MERGES:
                del self._cache[next(iter(self._cache))]
        return await asyncio.shield(task)

    async def _merge(self, batch: StoredRecord) -> Merged:
        merger = Merger(batch.spec.kind)
        absent: list[tuple[MemberResult, FleetprofError]] = []
        read = 0
        async for members in self._batches.results(batch):
            read += len(members)
            absent += await self._off_loop(_merge_into, merger, members)
        if read < batch.members:
            raise FleetprofError(
                ErrorCode.NOT_FOUND, "The batch was deleted while it was being read.", "Submit it again."
            )
        if read == len(absent):
            raise next((why for _, why in absent if why.code == ErrorCode.UNSUPPORTED_DATA), evicted())
        profile = await self._off_loop(merger.result)
        profile.warnings += [
            note for note in batch.resolution.warnings if note.code != ErrorCode.AGENT_UNREACHABLE
        ]
        return Merged(profile, batch.resolution.missing_nodes, absent)


def _merge_into(merger: Merger, members: list[MemberResult]) -> list[tuple[MemberResult, FleetprofError]]:
    absent = []
    for member in members:
        try:
            merger.add(_profile_of(member))
        except FleetprofError as error:
            # Without its packed result, so that the cache doesn't hold it.
            absent.append((member._replace(packed=None), error))
    return absent


def _profile_of(member: MemberResult) -> Profile:
    if member.record is None:
        raise FleetprofError(ErrorCode.NOT_FOUND, "It has been deleted.")
    if member.packed is not None:
        return open_result(member.record, member.packed).profile()
    if error := member.record.error:
        raise FleetprofError(error.code, error.detail)
    raise why_no_result(member.record)


def _missing(member: MemberResult, why: FleetprofError) -> MissingMember:
    node_id, pid = (member.record.node, member.record.spec.pid) if member.record else ("", None)
    process = member.record.outcome.process if member.record else None
    rank = rank_of(process.labels) if process else None
    return MissingMember(
        node_id=node_id, pid=pid, profiling_id=member.id, code=why.code, detail=why.detail, rank=rank
    )


def _may_have(member: StoredRecord | None, labels: dict[str, str]) -> bool:
    """A member that failed early has only its node's labels. It counts unless those labels exclude it."""
    if not (labels and member):
        return True
    if process := member.outcome.process:
        return has_labels(process.labels, labels)
    known = member.spec.node_labels
    return has_labels(known, {key: glob for key, glob in labels.items() if key in known})
