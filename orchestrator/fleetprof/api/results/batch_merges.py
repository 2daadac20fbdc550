"""A batch's members, merged as they stream from the store."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fleetprof.api.results.stored_result import evicted, open_result, why_no_result
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.model.codes import ErrorCode
from fleetprof.model.summary import MissingMember
from fleetprof.profile.fleet.merge import Merger
from fleetprof.profile.model import Profile
from fleetprof.store.batches import Batches
from fleetprof.store.stored_record import Stored

# People ask for a batch in several formats in a row, and merging a thousand members takes seconds.
_KEPT_MERGES = 2
_KEEP_SECONDS = 60.0


@dataclass
class Merged:
    profile: Profile
    missing_nodes: dict[str, str]
    # The members that had nothing to add, and why.
    absent: list[tuple[Stored, FleetprofError]]

    def missing(self, labels: dict[str, str]) -> list[MissingMember]:
        nodes = self.missing_nodes.items()
        return [
            *(
                MissingMember(node_id=node_id, code=ErrorCode.AGENT_UNREACHABLE, detail=why)
                for node_id, why in nodes
            ),
            *(_missing(member, why) for member, why in self.absent if _may_have(member, labels)),
        ]


class Merges:
    def __init__(self, batches: Batches, off_loop: Callable[..., Awaitable[Any]]) -> None:
        self._batches, self._off_loop = batches, off_loop
        self._kept: dict[tuple[str, str], asyncio.Task[Merged]] = {}

    async def of(self, batch: Stored) -> Merged:
        # A final batch changes only by losing results.
        key = (batch.id, batch.fields["n_results"])
        task = self._kept.get(key)
        if task is None or (task.done() and task.exception()):
            task = self._kept[key] = asyncio.create_task(self._merge(batch))
            asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._kept.pop, key, None)
            while len(self._kept) > _KEPT_MERGES:
                del self._kept[next(iter(self._kept))]
        return await asyncio.shield(task)

    async def _merge(self, batch: Stored) -> Merged:
        merger = Merger(batch.spec.options["kind"])
        absent: list[tuple[Stored, FleetprofError]] = []
        read = 0
        async for members in self._batches.results(batch):
            read += len(members)
            absent += await self._off_loop(_merge_into, merger, members)
        if read < int(batch.fields["members"]):
            raise FleetprofError(
                ErrorCode.NOT_FOUND, "The batch was deleted as it was read.", "Submit it again."
            )
        if read == len(absent):
            raise next((why for _, why in absent if why.code == ErrorCode.UNSUPPORTED_DATA), evicted())
        profile = await self._off_loop(merger.result)
        profile.warnings += [
            note for note in batch.resolution.warnings if note.code != ErrorCode.AGENT_UNREACHABLE
        ]
        return Merged(profile, batch.resolution.missing_nodes, absent)


def _merge_into(
    merger: Merger, members: list[tuple[Stored, bytes | None]]
) -> list[tuple[Stored, FleetprofError]]:
    absent = []
    for member, packed in members:
        try:
            if packed is None:
                raise _why_missing(member)
            merger.add(open_result(member, packed).profile())
        except FleetprofError as error:
            absent.append((member, error))
    return absent


def _why_missing(member: Stored) -> FleetprofError:
    if not member.fields:
        return FleetprofError(ErrorCode.NOT_FOUND, "It has been deleted.")
    if error := member.outcome.error:
        return FleetprofError(error.code, error.detail)
    return why_no_result(member)


def _missing(member: Stored, why: FleetprofError) -> MissingMember:
    node_id, pid = (member.fields["node"], member.spec.pid) if member.fields else ("", None)
    return MissingMember(node_id=node_id, pid=pid, profiling_id=member.id, code=why.code, detail=why.detail)


def _may_have(member: Stored, labels: dict[str, str]) -> bool:
    """A member that failed early has only its node's labels, and counts unless those rule it out."""
    if not (labels and member.fields):
        return True
    if process := member.outcome.process:
        return has_labels(process.labels, labels)
    known = member.spec.node_labels
    return has_labels(known, {key: glob for key, glob in labels.items() if key in known})
