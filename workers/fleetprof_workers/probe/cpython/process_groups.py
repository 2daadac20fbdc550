"""torch.distributed's state: a process's rank, its groups, and the group or the peer of a call."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.training import GroupCall, spans_of
from fleetprof_workers.probe.cpython.code import Read
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.runtime import Runtime
from fleetprof_workers.probe.cpython.variables import LiveFrame, Variables

MODULE = "torch.distributed.distributed_c10d"
_FILE = "/" + MODULE.replace(".", "/") + ".py"
_MAX_RANKS, _MAX_GROUPS = 2**17, 1024
# In C++, a group has a pointer to its store, and then its rank and its size. Where, depends on the version.
_STORE_RANK_SIZE, _PLACES = struct.Struct("<Qii"), range(16, 56, 8)
# By function: its variable with the peer's rank in the job, and the one with its rank in the group.
_PEERS = {"send": ("dst", "group_dst"), "recv": ("src", "group_src")}


class RankFacts(NamedTuple):
    rank: int
    world_size: int
    has_subgroups: bool


class ProcessGroups:
    """As they are when it is made. Raises BadRead."""

    def __init__(self, runtime: Runtime, variables: Variables) -> None:
        self._variables, objects = variables, runtime.objects
        self._objects, get = objects, variables.instances.get
        module = runtime.module(runtime.interpreters()[0], MODULE) or 0
        self._world = get(module, "_world._default_pg")
        # By group: the dict whose keys are its ranks in the job, and its name.
        self._ranks, self._names = (
            dict(objects.dict_items(table, _MAX_GROUPS)) if (table := get(module, name)) else {}
            for name in ("_pg_group_ranks", "_pg_names")
        )

    def _size_of(self, group: int) -> int:
        return self._objects.word(self._ranks[group] + self._objects.layout.object_head)

    def own_rank(self) -> RankFacts | None:
        if self._world not in self._ranks or not 0 < (size := self._size_of(self._world)) <= _MAX_RANKS:
            return None
        group = self._objects.word(self._world + self._objects.layout.object_head)
        for place in _PLACES:
            store, rank, count = _STORE_RANK_SIZE.unpack(read(self._objects.memory, group + place, 16))
            if store > 2**20 and count == size and 0 <= rank < size:
                return RankFacts(rank, size, any(1 < self._size_of(each) < size for each in self._ranks))
        return None

    def call_in(self, frames: Sequence[LiveFrame], read_frame: Read) -> GroupCall | None:
        """`frames` are outermost first. Some functions are built on others, so the first counts."""
        variables = self._variables
        for frame in (each for each in frames if each[1].file.endswith(_FILE)):
            code = frame[1]
            if "collective" in roles((code.name, code.file, 0)) and "group" in variables.names_in(code):
                with suppress(BadRead):
                    variables.forget()
                    return self._call(frame, read_frame)
                break
        return None

    def _call(self, frame: LiveFrame, read_frame: Read) -> GroupCall | None:
        objects, find = self._objects, self._variables.find
        group = find(frame, read_frame, "group") or self._world
        if group not in self._ranks or not self._size_of(group):
            return None
        ranks: Sequence[int] = range(min(self._size_of(group), _MAX_RANKS))
        if group != self._world:
            ranks = [
                objects.integer(key) or 0 for key, _ in objects.dict_items(self._ranks[group], _MAX_RANKS)
            ]
        peer = None
        if names := _PEERS.get(frame[1].name):
            in_job, in_group = (
                objects.integer(at) if (at := find(frame, read_frame, n, "int")) else None for n in names
            )
            peer = ranks[in_group] if in_job is None and in_group in range(len(ranks)) else in_job  # type: ignore[index]
            if peer is None:
                # A receive from any rank.
                return None
        return GroupCall(
            group=self._variables.text_at(self._names.get(group, 0), 64), spans=spans_of(ranks), peer=peer
        )
