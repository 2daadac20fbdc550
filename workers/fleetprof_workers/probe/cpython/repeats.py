"""Copies a stack in half the time when it has the same functions as an earlier one, as in a hot loop.

Which frames a copy finds, and with what code, depends on a few words of memory. If those are the same as in a
copy that was followed and checked, the frames are all that is needed.
"""

import struct
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.runtime import ThreadState
from fleetprof_workers.probe.cpython.stacks import PAGE, StackCopy, StackReader

# Frames are read in blocks, which are smaller than pages.
_BLOCK, _MAX_BLOCKS, _SPARE_BLOCKS = 512, 128, 4
_MAX_CHAINS, _MAX_GAP_BYTES = 64, 1024
# Learning a new stack costs about as much as two repeats save. If the credit from repeats runs out, the next
# `_COPIES_TO_REST` copies are ordinary ones.
_MAX_CREDIT, _COST_OF_A_MISS, _COPIES_TO_REST = 16, 2, 1000


class _Chain(NamedTuple):
    """Frames at certain addresses, and the values of their links that are known to lead through them."""

    first: StackCopy
    # Where each block is in the bytes that were read.
    blocks: dict[int, int]
    unpack_links: Callable[[bytes], tuple[int, ...]]
    known_links: set[tuple[int, ...]]


Repeat = tuple[_Chain, bytes, RequestFacts | None]


class Repeats:
    def __init__(
        self,
        reader: StackReader,
        state: ThreadState,
        same_request: Callable[[StackCopy], RequestFacts | None],
    ) -> None:
        """A repeat has no variables. So a stack with notable frames repeats only while its request lasts."""
        self._reader, self.state, self._same_request = reader, state, same_request
        self._credit, self._rest = _MAX_CREDIT, 0
        # Even for a stack without notable frames, as in a child greenlet of a request.
        self.needs_variables = False
        self.forget()

    def forget(self) -> None:
        """Call it if the thread ran during a copy."""
        self._lasting = self._reader.cache.lasting
        self._words: list[int] = []
        self._blocks: dict[int, int] = {}
        self._read: Callable[[], bytes | None] = lambda: None
        self._unpack_top: Callable[[bytes], tuple[int, ...]] = tuple
        # By the words that lead to the innermost frame.
        self._chains: dict[tuple[int, ...], _Chain] = {}

    def copy(self) -> StackCopy | Repeat:
        """The thread must not run meanwhile. Pass the result to `finish`."""
        if self._rest:
            self._rest -= 1
            return self._reader.copy(self.state)
        data = self._read()
        chain = self._chains.get(self._unpack_top(data)) if data else None
        is_current = self._lasting is self._reader.cache.lasting
        if data and chain and is_current and chain.unpack_links(data) in chain.known_links:
            request = self._same_request(chain.first) if chain.first.notable else None
            if request or not chain.first.notable:
                self._credit += 1
                return chain, data, request
        copy = self._reader.copy(self.state)
        if not copy.checked_codes and (
            self._same_request(copy) if copy.notable else not self.needs_variables
        ):
            self._credit = min(self._credit, _MAX_CREDIT) - _COST_OF_A_MISS
            if self._credit < 0:
                self._credit, self._rest = _MAX_CREDIT, _COPIES_TO_REST
            else:
                self._learn(copy, data)
        return copy

    def finish(self, taken: StackCopy | Repeat) -> StackCopy:
        if isinstance(taken, StackCopy):
            return taken
        (first, blocks, _, _), data, _ = taken
        pages: dict[int, bytearray] = defaultdict(lambda: bytearray(PAGE))
        for block, at in blocks.items():
            pages[block & -PAGE][block % PAGE : block % PAGE + _BLOCK] = data[at : at + _BLOCK]
        copied = {at: bytes(page) for at, page in pages.items()}
        copy = StackCopy(self._reader, first.top, first.caller, copied)
        copy.lasting_codes, copy.record = first.lasting_codes, first.record
        return copy

    def _learn(self, copy: StackCopy, data: bytes | None) -> None:
        words = self._reader.words_before_frames(self.state)
        # With the field that follows the struct in a free-threaded build.
        bytecode_index = self._reader.objects.layout.frame_bytecode_index or 0
        last = max(self._reader.frame_struct.size, bytecode_index + 4) - 1
        blocks = {(frame + offset) & -_BLOCK for frame in copy.addresses for offset in (0, last)}
        if len(blocks) > _MAX_BLOCKS or any(address % 8 for address in (*words, *copy.addresses)):
            return
        is_stale = self._lasting is not copy.lasting_codes or len(self._chains) >= _MAX_CHAINS
        if is_stale or words != self._words or blocks - self._blocks.keys():
            with_earlier = blocks | self._blocks.keys()
            self._expect(words, with_earlier if len(with_earlier) <= len(blocks) + _SPARE_BLOCKS else blocks)
            data = self._read()
        if not data:
            return
        key = self._unpack_top(data)
        chain = self._chains.get(key)
        if not chain or chain.first.addresses != copy.addresses:
            layout = self._reader.objects.layout
            fields = (layout.frame_code, layout.frame_previous)
            links = [frame + offset for frame in copy.addresses for offset in fields]
            unpack = _words_at([self._blocks[link & -_BLOCK] + link % _BLOCK for link in links])
            chain = self._chains[key] = _Chain(copy, self._blocks, unpack, set())
        chain.known_links.add(chain.unpack_links(data))

    def _expect(self, words: list[int], blocks: set[int]) -> None:
        self.forget()
        regions: list[int] = []
        offsets, size = [], 0
        # Each region costs a system call, so neighbours are joined.
        wanted = [(word, 8) for word in words] + [(block, _BLOCK) for block in blocks]
        for address, length in sorted(wanted):
            if not regions or address > regions[-2] + regions[-1] + _MAX_GAP_BYTES:
                size += regions[-1] if regions else 0
                regions += [address, 0]
            regions[-1] = max(regions[-1], address + length - regions[-2])
            if length == _BLOCK:
                self._blocks[address] = size + address - regions[-2]
            else:
                offsets.append(size + address - regions[-2])
        self._words, self._unpack_top = words, _words_at(offsets)
        self._read = self._reader.objects.memory.prepare(regions)


def _words_at(offsets: list[int]) -> Callable[[bytes], tuple[int, ...]]:
    """Unpacks them in ascending order."""
    ordered = sorted(set(offsets))
    gaps = (offset - before - 8 for before, offset in zip([-8, *ordered], ordered, strict=False))
    return struct.Struct("<" + "".join(f"{gap}xQ" for gap in gaps)).unpack_from
