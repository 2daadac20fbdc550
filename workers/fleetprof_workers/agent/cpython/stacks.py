"""Reads a thread's stack in two steps: a quick copy while the thread is still, and decoding afterwards."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from operator import itemgetter

from fleetprof_workers.agent.cpython.code import Code, CodeCache, Frame
from fleetprof_workers.agent.cpython.memory import BadRead, Memory, read, word_in
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.runtime import ThreadState

MAX_DEPTH = 16_384
TOO_DEEP: Frame = ("<more frames>", "", 0)
PAGE = 4096
# These bound the time that `copy` takes.
_FRAMES_FOLLOWED_IN_COPY = 256
_HEAP_FRAMES_FOLLOWED_IN_COPY = 2048
_CODES_LOADED_IN_COPY = 3
_MAX_COPY_BYTES = 2**20
_SPARE_PAGES = 4
_MAX_ANCHORS = 4096
_WORD = struct.Struct("<Q")
# From 3.14 on, the low bits of a reference are tags.
POINTER_MASK = ~3


class StaleThreadState(BadRead):
    """The thread state has been freed, or now belongs to another thread."""


class StackCopy:
    """A thread's frames at one moment, as the pages of memory that hold them."""

    def __init__(self, memory: Memory, state: ThreadState, data: bytes) -> None:
        self._memory, self.state, self.data = memory, state, data
        # Where in `data` each page is, by its address. It is the state's own until a page is added.
        self.pages = state.pages
        self.holds_gil = False
        # Innermost first: each frame's address and its fields, and then the frame that follows those, or 0.
        self.addresses: list[int] = []
        self.frames: list[tuple[int, ...]] = []
        self.next_frame = 0
        # The code objects that were loaded while the thread was still.
        self.codes: dict[int, Code] = {}
        # Whether its code is known to last. If not, decode it before any of that is freed.
        self.can_wait = False

    def add_pages(self, regions: list[int]) -> None:
        """Regions of whole pages, as address, size, address, size."""
        if (added := self._memory.gather(regions)) is None:
            raise BadRead("a frame is not in mapped memory")
        spans = zip(regions[::2], regions[1::2], strict=True)
        starts = (page for start, size in spans for page in range(start, start + size, PAGE))
        self.pages = self.pages | dict(zip(starts, count(len(self.data), PAGE), strict=False))
        self.data += added

    def read(self, address: int, size: int) -> bytes:
        """Up to a page's size. A page that the copy lacks is read now."""
        within = address % PAGE
        if address - within not in self.pages:
            self.add_pages([address - within, PAGE])
        start, part = self.pages[address - within] + within, min(size, PAGE - within)
        found = self.data[start : start + part]
        return found if part == size else found + self.read(address + part, size - part)

    def word(self, address: int) -> int:
        start = self.pages.get(address & -PAGE)
        if start is None or address & 7:
            return word_in(self.read(address, 8), 0)
        value: int = _WORD.unpack_from(self.data, start + address % PAGE)[0]
        return value


# A frame's address, its code, and its function, file and line.
DecodedFrame = tuple[int, Code, Frame]


class StackReader:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._memory, self._cache = objects, objects.memory, CodeCache(objects)
        layout = self._layout = objects.layout
        # The name and file of each `async def` that has been on a stack.
        self.coroutines: set[tuple[str, str]] = set()
        # A copy starts with the thread's state and then its GIL.
        # Where frames are on the heap there is no chunk, and another field is read in its place.
        offsets = (layout.thread_identity, layout.thread_frame, layout.thread_chunk or layout.thread_next)
        self._state_size = gil = max(offsets) + 8
        fields = [(offset, "Q") for offset in offsets]
        self._head, order = struct_of(
            [*fields, (gil + layout.gil_holder, "Q"), (gil + layout.gil_locked, "i")]
        )
        self._head_in_order = itemgetter(*order)
        fields = [(layout.frame_code, "Q"), (layout.frame_previous, "Q")]
        fields.append((layout.frame_instruction, layout.instruction_format))
        # A frame on the heap has no owner. Its state takes that place, and is never taken for an entry frame.
        owner = (layout.frame_state, "b") if layout.frame_state else (layout.frame_owner or 0, "B")
        self._frame, order = struct_of([*fields, owner])
        self._code_at, self._previous_at, _, self._owner_at = order
        self._frame_in_order = itemgetter(*order)
        # Entry frames mark where C called Python, and have no code.
        self._entry_owner = 255 if layout.owner_entry is None else layout.owner_entry

    @property
    def cached_codes(self) -> int:
        return len(self._cache.codes) + len(self._cache.reused)

    def forget_codes(self) -> None:
        """Frees memory. Decode all copies first."""
        self._cache = CodeCache(self._objects)
        self.coroutines.clear()

    def copy(self, state: ThreadState) -> StackCopy:
        """The thread must not run meanwhile. Usually this is one read, of the pages that it used before."""
        data = state.read_pages and state.read_pages()
        if not data:
            data = self._expect_pages(state, [])() or bytes(self._head.size)
        identity, frame, chunk, holder, locked = self._head_in_order(self._head.unpack_from(data))
        if identity != state.identity:
            raise StaleThreadState
        copy = StackCopy(self._memory, state, data)
        copy.holds_gil = locked == 1 and holder == state.address
        if (offset := self._layout.cframe_frame) is not None:
            frame = copy.word(frame + offset)
        copy.next_frame = frame
        if frame and (frame, copy.word(frame + self._layout.frame_code)) in state.anchors:
            copy.can_wait = True
            return copy

        # Following a frame reads its page if that is missing. The callers of an anchor are here already.
        if self._layout.has_heap_frames:
            is_anchored = self._follow(copy, _HEAP_FRAMES_FOLLOWED_IN_COPY)
        else:
            is_anchored = self._follow(copy, _FRAMES_FOLLOWED_IN_COPY, state.anchors)
            if copy.next_frame and not is_anchored:
                self._copy_chunks(copy, chunk)
        addresses = self._code_addresses(copy)
        if self._cache.lasting.issuperset(addresses):
            copy.can_wait = is_anchored or not copy.next_frame
            return copy
        # Code that lives only briefly is innermost, and could be freed as soon as the thread runs again.
        new = [address for address in dict.fromkeys(addresses) if address not in self._cache.codes]
        copy.codes = {address: Code(self._objects, address) for address in new[:_CODES_LOADED_IN_COPY]}
        return copy

    def _expect_pages(self, state: ThreadState, pages: list[int]) -> Callable[[], bytes | None]:
        regions = [state.address, self._state_size, state.gil, self._head.size - self._state_size]
        pages = sorted(pages)
        for page in pages:
            # Each region costs the kernel more than a page does, so neighbours are joined.
            if len(regions) > 4 and regions[-2] + regions[-1] == page:
                regions[-1] += PAGE
            else:
                regions += [page, PAGE]
        state.read_pages = self._memory.prepare(regions)
        state.pages = dict(zip(pages, count(self._head.size, PAGE), strict=False))
        state.anchors = set()
        return state.read_pages

    def _code_addresses(self, copy: StackCopy) -> list[int]:
        code_at, owner_at, entry_owner = self._code_at, self._owner_at, self._entry_owner
        return [fields[code_at] & POINTER_MASK for fields in copy.frames if fields[owner_at] < entry_owner]

    def _follow(self, copy: StackCopy, limit: int, anchors: set[tuple[int, int]] | None = None) -> bool:
        """Adds up to `limit` frames to the copy. Returns whether it stopped at an anchor."""
        unpack, size, previous_at = self._frame.unpack_from, self._frame.size, self._previous_at
        address, addresses, frames = copy.next_frame, copy.addresses, copy.frames
        for _ in range(limit):
            if not address:
                break
            within = address % PAGE
            start = copy.pages.get(address - within)
            if start is None or within + size > PAGE:
                fields = unpack(copy.read(address, size))
            else:
                fields = unpack(copy.data, start + within)
            addresses.append(address)
            frames.append(fields)
            if anchors and (address, fields[self._code_at]) in anchors:
                copy.next_frame = fields[previous_at]
                return True
            address = fields[previous_at]
        copy.next_frame = address
        return False

    def _copy_chunks(self, copy: StackCopy, chunk: int) -> None:
        """For a deep stack, copying the thread's frame storage is quicker than following each frame."""
        layout, room, regions = self._layout, _MAX_COPY_BYTES, list[int]()
        while chunk and chunk % PAGE == 0 and room > 0:
            header = copy.read(chunk, 16) if chunk in copy.pages else read(self._memory, chunk, 16)
            size = min(word_in(header, layout.chunk_size or 0), room) // PAGE * PAGE
            if chunk not in copy.pages or chunk + size - PAGE not in copy.pages:
                regions += [chunk, size]
            chunk, room = word_in(header, layout.chunk_previous or 0), room - max(size, PAGE)
        copy.add_pages(regions)

    def decode(self, copies: list[StackCopy]) -> list[list[DecodedFrame] | None]:
        """Each copy's frames, innermost first, or None if they are not valid. The threads may be running."""
        whole = [copy for copy in copies if self._complete(copy)]
        freed = self._cache.check({address for copy in whole for address in self._code_addresses(copy)})
        decoded = {}
        for copy in whole:
            if freed:
                copy.state.anchors = set()
            elif copy.frames and not copy.next_frame:
                self._add_anchors(copy)
            with suppress(BadRead):
                decoded[copy] = list(self._frames_of(copy, freed))
        return [decoded.get(copy) for copy in copies]

    def decode_unchecked(self, copy: StackCopy) -> list[DecodedFrame] | None:
        """For when the memory is gone. It uses only code that had lasted until the copy."""
        with suppress(BadRead, OSError):
            if copy.can_wait and self._complete(copy):
                return list(self._frames_of(copy, set()))
        return None

    def _complete(self, copy: StackCopy) -> bool:
        """Follows the rest of the frames. Returns whether they form a whole stack."""
        state, pages_copied = copy.state, len(copy.pages)
        with suppress(BadRead):
            self._follow(copy, MAX_DEPTH - len(copy.frames))
            if copy.pages.keys() - state.pages or len(copy.pages) > _SPARE_PAGES * 2:
                # Keep a few pages more than this stack used, since a stack tends to move between them.
                used = {address - address % PAGE for address in copy.addresses}
                pages = copy.pages if len(copy.pages) <= len(used) + _SPARE_PAGES else used
                if set(pages) != state.pages.keys():
                    self._expect_pages(state, list(pages)[: _MAX_COPY_BYTES // PAGE])
            # A page that was read only now, perhaps many ticks later, says nothing of that moment.
            if copy.can_wait and len(copy.pages) > pages_copied:
                state.anchors = set()
                return False
            if copy.next_frame:
                return len(set(copy.addresses)) == len(copy.addresses)
            # Otherwise it was copied while a generator was being linked in or out.
            ends_in_entry = not copy.frames or copy.frames[-1][self._owner_at] >= self._entry_owner
            return ends_in_entry or self._layout.owner_entry is None
        return False

    def _add_anchors(self, copy: StackCopy) -> None:
        """From the outermost frame to the first generator. Generators' frames can be anywhere in memory."""
        state = copy.state
        # A code object keeps its last frame for its next call, from any caller. So it anchors nothing.
        if self._layout.has_heap_frames:
            return
        if (copy.addresses[0], copy.frames[0][self._code_at]) in state.anchors:
            return
        if len(state.anchors) > _MAX_ANCHORS:
            state.anchors = set()
        for address, fields in zip(copy.addresses[::-1], copy.frames[::-1], strict=True):
            code, owner = fields[self._code_at], fields[self._owner_at]
            if owner == self._layout.owner_generator or address - address % PAGE not in state.pages:
                return
            if owner < self._entry_owner:
                if code & POINTER_MASK not in self._cache.lasting:
                    return
                state.anchors.add((address, code))

    def _frames_of(self, copy: StackCopy, freed: set[int]) -> Iterator[DecodedFrame]:
        for address, fields in zip(copy.addresses, copy.frames, strict=True):
            code_at, _, instruction, owner = self._frame_in_order(fields)
            if owner >= self._entry_owner:
                continue
            code_at &= POINTER_MASK
            code = copy.codes.get(code_at) or self._cache.codes.get(code_at)
            if code is None:
                if code_at in freed or (copy.can_wait and code_at in self._cache.reused):
                    raise BadRead("its code has been freed")
                code = copy.codes[code_at] = Code(self._objects, code_at)
            if instruction not in code.frames:
                code.frames[instruction] = self._locate(copy, address, code, instruction)
            if frame := code.frames[instruction]:
                yield address, code, frame
        for code in copy.codes.values():
            self._cache.add(code)

    def _locate(self, copy: StackCopy, frame: int, code: Code, instruction: int) -> Frame | None:
        position = code.position_of(self._objects, instruction, frame, copy.read)
        if code.is_coroutine:
            self.coroutines.add((code.name, code.file))
        return (code.name, code.file, code.line_of(position)) if position >= code.first_traceable else None


def stack_of(copy: StackCopy, decoded: list[DecodedFrame]) -> list[Frame]:
    """Outermost first."""
    return [TOO_DEEP] * bool(copy.next_frame) + [frame for _, _, frame in reversed(decoded)]


def struct_of(fields: list[tuple[int, str]]) -> tuple[struct.Struct, list[int]]:
    """A struct of these offsets and formats, and the position of each field in what it unpacks."""
    ordered, text = sorted(fields), "<"
    for offset, code in ordered:
        if offset < struct.calcsize(text):
            raise BadRead("fields overlap")
        text += f"{offset - struct.calcsize(text)}x{code}"
    return struct.Struct(text), [ordered.index(field) for field in fields]
