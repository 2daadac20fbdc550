"""A running statement, with what tells one round of a loop around it from the next."""

import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fleetprof_workers.probe.cpython.calls.known_calls import known_call
from fleetprof_workers.probe.cpython.calls.sql import MAX_READ_LENGTH, without_literals
from fleetprof_workers.probe.cpython.code import Code, Read
from fleetprof_workers.probe.cpython.memory import BadRead, word_of_each
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK, StackCopy, StackReader
from fleetprof_workers.probe.cpython.variables import LiveFrame, Variables

_MAX_VARIABLES = 64
# A loop's iterator is near the bottom of its frame's value stack. A function is searched for one a few times.
_SLOTS, _SEARCHES = struct.Struct("<2Q"), 2


class FrameState(NamedTuple):
    # A hash of what its variables point to.
    variables: int
    # How far its loop over a list has come, or 0.
    position: int


class RunningStatement(NamedTuple):
    text: str
    # One for each frame, outermost first.
    states: Sequence[FrameState]


class StatementReader:
    def __init__(self, stacks: StackReader, variables: Variables) -> None:
        self._stacks, self._variables, self._objects = stacks, variables, variables.objects
        # By code: the slot of its list's iterator, or minus the searches that found none.
        self._slots: WeakKeyDictionary[Code, int] = WeakKeyDictionary()

    def of_copy(self, copy: StackCopy) -> RunningStatement | None:
        """For a thread that is at work in a driver. It must not run meanwhile."""
        for frame in copy.notable:
            if (call := known_call(frame[1].name, frame[1].file)) and call.statement:
                with suppress(BadRead):
                    self._variables.forget()
                    text = self._variables.text(frame, copy.read, call.statement, MAX_READ_LENGTH)
                    if statement := without_literals(text):
                        return self.at(statement, self._stacks.live_frames(copy), copy.read)
        return None

    def at(self, statement: str, frames: Sequence[LiveFrame], read_frame: Read) -> RunningStatement:
        """The target waits meanwhile, so it reads all frames' iterators at once."""
        objects, layout = self._objects, self._objects.layout
        hashes, candidates = [], []
        try:
            for depth, (address, code) in enumerate(frames):
                first, count = address + layout.frame_locals, code.local_count(objects)
                hashes.append(zlib.crc32(read_frame(first, 8 * min(count, _MAX_VARIABLES))) if count else 0)
                if (known := self._slots.get(code, 0)) > -_SEARCHES:
                    self._slots[code] = known if known > 0 else known - 1
                    values = _SLOTS.unpack(read_frame(first + 8 * count, _SLOTS.size))
                    slots = [known] if known > 0 else range(1, len(values) + 1)
                    candidates += [
                        (depth, at, values[at - 1] & POINTER_MASK) for at in slots if values[at - 1]
                    ]
        except BadRead:
            return RunningStatement(statement, ())
        types = word_of_each(objects.memory, [value for _, _, value in candidates], layout.object_type)
        positions = [0] * len(frames)
        for (depth, slot, value), type_address in zip(candidates, types, strict=True):
            with suppress(BadRead):
                if (
                    type_address
                    and not positions[depth]
                    and objects.type_at(type_address).name == "list_iterator"
                ):
                    self._slots[frames[depth][1]], positions[depth] = (
                        slot,
                        objects.word(value + layout.object_head),
                    )
        # Before 3.12, a comprehension is a call, and its caller's stack has the same iterator.
        for depth, (_, code) in enumerate(frames[1:]):
            if code.name.endswith("comp>") and positions[depth] == positions[depth + 1]:
                positions[depth] = 0
        return RunningStatement(statement, list(map(FrameState, hashes, positions)))
