"""Reads a thread's stack in two steps: a quick copy while the thread is still, and decoding afterwards."""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from types import MappingProxyType
from typing import NoReturn

from fleetprof_workers.probe.cpython.code import Code, Frame
from fleetprof_workers.probe.cpython.code_cache import CodeCache
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.runtime import ThreadState

MAX_DEPTH = 16_384
TOO_DEEP: Frame = ("<more frames>", "", 0)
SHORT_CALLS: Frame = ("<short calls>", "", 0)
PAGE = 4096
# From 3.14 on, the low bits of a reference are tags.
POINTER_MASK = ~3
# Of `_PyCFrame` in 3.11 and 3.12: the current frame, and the record of the call from C before.
_C_FRAME = struct.Struct("<QQ")
# Bounds on the size of a thread state, and on how far a record is from its entry frame on the C stack.
_STATE_BYTES = _C_FRAME_DISTANCE = 512
# A copy follows so many frames quickly, without looking for a loop.
_QUICK_DEPTHS = range(1024)

# A frame's address, its code, and its function, file and line.
DecodedFrame = tuple[int, Code, Frame]


class StaleThreadState(BadRead):
    """The thread state has been freed, or now belongs to another thread."""


class StackCopy:
    """The pages of memory that held a thread's frames at one moment."""

    # Set for a thread that was running: how many of the outer frames other copies agreed on.
    agreed: int | None = None
    # An earlier try had failed, so this copy is not of the moment that was wanted.
    is_retake = False
    # Whether decoding it left out inner frames that can't be trusted.
    is_cut = False
    # By address, the code that was checked during the copy. The rest of its code is in `lasting_codes`.
    checked_codes: Mapping[int, Code] = MappingProxyType({})
    # The address and code of each frame whose variables are wanted, outermost first.
    notable: Sequence[tuple[int, Code]] = ()
    # In 3.11 and 3.12: the address of the record of the last call from C.
    record = 0
    # Its frames, innermost first, once it has been decoded.
    decoded: Sequence[DecodedFrame] = ()

    def __init__(self, reader: "StackReader", top: int, caller: int, pages: dict[int, bytes]) -> None:
        """`top` is the innermost frame. `caller` is a frame that must be under it, or 0."""
        self._reader, self.top, self.caller, self.pages = reader, top, caller, pages
        self.lasting_codes = reader.cache.lasting

    @cached_property
    def _chain(self) -> tuple[dict[int, tuple[int, ...]], int]:
        frame, previous_at = self._reader.frame_struct, self._reader.previous_at
        address, frames = self.top, dict[int, tuple[int, ...]]()
        while address and address not in frames and len(frames) < MAX_DEPTH:
            page = self.pages.get(address & -PAGE)
            if page and address % PAGE + frame.size <= PAGE:
                frames[address] = frame.unpack_from(page, address % PAGE)
            else:
                frames[address] = frame.unpack(self.read(address, frame.size))
            address = frames[address][previous_at]
        if address in frames:
            raise BadRead("a thread's frames form a loop")
        return frames, address

    @cached_property
    def addresses(self) -> list[int]:
        """Of each frame, innermost first."""
        return list(self._chain[0])

    @cached_property
    def frames(self) -> list[tuple[int, ...]]:
        """Each frame's fields, in the order of their offsets."""
        return list(self._chain[0].values())

    @property
    def rest(self) -> int:
        """The innermost frame that lies past MAX_DEPTH, or 0."""
        return self._chain[1]

    @property
    def is_too_deep(self) -> bool:
        return bool(self._chain[1])

    def read(self, address: int, size: int) -> bytes:
        """Up to a page's size. A page that the copy lacks is read now."""
        within = address % PAGE
        if (page := self.pages.get(address - within)) is None:
            page = self.pages[address - within] = read(self._reader.objects.memory, address - within, PAGE)
        found = page[within : within + size]
        return found if len(found) == size else found + self.read(address + len(found), size - len(found))


# A thread's copies, each with its frames, innermost first, or None if they are not valid.
DecodedCopies = list[tuple[StackCopy, list[DecodedFrame] | None]]


class StackReader:
    def __init__(self, objects: Objects) -> None:
        self.objects, self._memory, self.cache = objects, objects.memory, CodeCache(objects)
        layout = self._layout = objects.layout
        # The name and file of each `async def` that has been on a stack.
        self.coroutines: set[tuple[str, str]] = set()
        self._state, order = struct_of([(layout.thread_identity, "Q"), (layout.thread_frame, "Q")])
        self._identity_at, self._top_at = order
        fields = [(layout.frame_code, "Q"), (layout.frame_previous, "Q")]
        fields.append((layout.frame_instruction, layout.instruction_format))
        # A frame on the heap has no owner. Its state takes that place, and is never taken for an entry frame.
        owner = (layout.frame_state, "b") if layout.frame_state else (layout.frame_owner or 0, "B")
        self.frame_struct, order = struct_of([*fields, owner])
        self._code_at, self.previous_at, _, self._owner_at = order
        self._links, (self._link_code_at, self._link_previous_at) = struct_of(fields[:2])
        # Gives a frame's code, previous frame, instruction and owner.
        self.fields_in_order = itemgetter(*order)
        # Entry frames mark where C called Python, and have no code.
        self._entry_owner = 255 if layout.owner_entry is None else layout.owner_entry
        # Values of a frame's code field that need no check: lasting code, and what entry frames have.
        self._plain_words: set[int] = set()
        self._lasting = self.cache.lasting
        self.is_notable: Callable[[Code], bool] = lambda _: False
        # Lasting code that is notable. It is never among the plain words, so its frames are noticed.
        self._notable_words: dict[int, Code] = {}

    def forget_codes(self) -> None:
        """Frees memory."""
        self.cache.clear()
        self.coroutines.clear()

    def copy(self, state: ThreadState, *, with_codes: bool = True) -> StackCopy:
        """The thread must not run meanwhile.

        This runs on a core that we have taken from the target. So it only reads the pages that the frames are
        on, and sees that their code is known. Any other code could be freed as soon as the thread runs again.
        """
        gather, record_offset = self._memory.gather, self._layout.cframe_frame
        head = gather((state.address, self._state.size))
        if not head or (fields := self._state.unpack(head))[self._identity_at] != state.identity:
            raise StaleThreadState
        address = record = fields[self._top_at]
        caller = 0
        if record_offset is not None:
            address, caller = self._top_and_caller(state, address + record_offset, record_offset)
        if self._lasting is not self.cache.lasting:
            self._lasting, self._plain_words, self._notable_words = self.cache.lasting, set(), {}
        pages: dict[int, bytes] = {}
        copy, plain, new = StackCopy(self, address, caller, pages), self._plain_words, dict[int, int]()
        copy.record = record
        unpack, code_at, previous_at = self._links.unpack_from, self._link_code_at, self._link_previous_at
        start, last, page = 1, 0, b""
        for _ in _QUICK_DEPTHS:
            if not start <= address <= last:
                if not address:
                    break
                start = address & -PAGE
                if not (page := pages.get(start) or gather((start, PAGE)) or b""):
                    raise BadRead("a frame is not in mapped memory")
                pages[start], last = page, start + PAGE - self.frame_struct.size
                if address > last:
                    page += copy.read(start + PAGE, PAGE)
            fields = unpack(page, address - start)
            if fields[code_at] not in plain:
                new[fields[code_at]] = address
            address = fields[previous_at]
        else:
            words = (fields[self._code_at] for fields in copy.frames)
            new = {word: at for word, at in zip(words, copy.addresses, strict=True) if word not in plain}
        if new and with_codes:
            notable = self._notable_words
            if unknown := new.keys() - notable:
                notable = self._add_codes(copy, unknown) | notable
            copy.notable = [(at, notable[word]) for word, at in reversed(new.items()) if word in notable]
        return copy

    def live_frames(self, copy: StackCopy) -> list[tuple[int, Code]]:
        """Each frame's address and code, outermost first. It is quicker than decoding, which finds lines."""
        frames = []
        for address, fields in zip(copy.addresses, copy.frames, strict=True):
            code_at = fields[self._code_at] & POINTER_MASK
            code = copy.checked_codes.get(code_at) or copy.lasting_codes.get(code_at)
            if code and fields[self._owner_at] < self._entry_owner:
                frames.append((address, code))
        return frames[::-1]

    def copy_from(self, frame: int) -> StackCopy:
        """A frame and its callers, such as the `rest` of another copy."""
        copy = StackCopy(self, frame, 0, {})
        self._add_codes(copy, {fields[self._code_at] for fields in copy.frames})
        return copy

    def _top_and_caller(self, state: ThreadState, record_at: int, offset: int) -> tuple[int, int]:
        """In 3.11 and 3.12: the innermost frame, and the frame under the last call from C, or 0.

        Such a call links its record in before it fills it in. Until then the record is stale.
        """
        gather = self._memory.gather
        top, outer = _C_FRAME.unpack(gather((record_at, _C_FRAME.size)) or _unreadable())
        # The first record is a part of the thread's state, and has no frame.
        if (top and not outer) or 0 < (outer or record_at) - state.address < _STATE_BYTES:
            return top, 0
        caller, _ = _C_FRAME.unpack(gather((outer + offset, _C_FRAME.size)) or _unreadable())
        is_entry_frame = -_C_FRAME_DISTANCE < top - record_at < _C_FRAME_DISTANCE
        return top if top and not is_entry_frame else caller or _unreadable(), caller

    def words_before_frames(self, state: ThreadState) -> list[int]:
        """The addresses of the words that `copy` follows to the innermost frame, as they lead now."""
        layout, word = self._layout, self.objects.word
        found = [state.address + layout.thread_identity, state.address + layout.thread_frame]
        if (offset := layout.cframe_frame) is not None:
            record_at = word(found[-1]) + offset
            found += [record_at, record_at + 8]
            if outer := word(record_at + 8):
                found.append(outer + offset)
        return found

    def _add_codes(self, copy: StackCopy, words: set[int]) -> dict[int, Code]:
        """Returns the notable ones."""
        lasting = copy.lasting_codes
        copy.checked_codes = self.cache.current({word & POINTER_MASK for word in words}.difference(lasting))
        notable, others = {}, set()
        for word in words:
            if not (code := copy.checked_codes.get(word & POINTER_MASK) or lasting.get(word & POINTER_MASK)):
                others.add(word)
                continue
            if code.is_notable is None:
                code.is_notable = self.is_notable(code)
            if code.is_notable:
                notable[word] = code
            if code.address in lasting and code.is_notable:
                self._notable_words[word] = code
            elif code.address in lasting:
                self._plain_words.add(word)
        if others:
            entries = (fields for fields in copy.frames if fields[self._owner_at] >= self._entry_owner)
            self._plain_words |= others.intersection(fields[self._code_at] for fields in entries)
        return notable

    def freed_codes(self, copies: list[StackCopy]) -> set[Code]:
        """The code in these copies that counted as lasting, but has been freed."""
        unchecked: set[Code] = set()
        for copy in copies:
            addresses = {fields[self._code_at] & POINTER_MASK for fields in copy.frames}
            codes = map(copy.lasting_codes.get, addresses.difference(copy.checked_codes))
            unchecked.update(filter(None, codes))
        return self.cache.freed(unchecked)

    def decode(self, copies: list[StackCopy]) -> list[list[DecodedFrame] | None]:
        """Each copy's frames, innermost first, or None if they are not valid. The threads may be running."""
        freed = self.freed_codes(copies)
        return [self.decode_one(copy, freed) for copy in copies]

    def decode_one(self, copy: StackCopy, freed: set[Code]) -> list[DecodedFrame] | None:
        if self.is_whole(copy):
            with suppress(BadRead):
                frames = (self.decode_frame(copy, index, freed) for index in range(len(copy.frames)))
                shown = list(filter(None, frames))
                # Python 3.11 can make a new frame the current one before it links that to its caller.
                is_unlinked = copy.frames and not shown and self._layout.owner_entry is None
                return None if is_unlinked else shown
        return None

    def is_whole(self, copy: StackCopy) -> bool:
        """False if it was copied while a generator or a call from C was being linked in or out."""
        if copy.caller and copy.caller not in copy.addresses and not copy.is_too_deep:
            return False
        if copy.is_too_deep or not copy.frames or self._layout.owner_entry is None:
            return True
        return copy.frames[-1][self._owner_at] >= self._entry_owner

    def decode_frame(self, copy: StackCopy, index: int, freed: set[Code]) -> DecodedFrame | None:
        """None for a frame that Python doesn't show either."""
        code_at, _, instruction, owner = self.fields_in_order(copy.frames[index])
        if owner >= self._entry_owner:
            return None
        code_at &= POINTER_MASK
        code = copy.checked_codes.get(code_at) or copy.lasting_codes.get(code_at)
        address = copy.addresses[index]
        if code is None or code in freed:
            raise BadRead("a frame's code is not there")
        if instruction not in code.frames:
            code.frames[instruction] = self._locate(copy, address, code, instruction)
        frame = code.frames[instruction]
        return frame and (address, code, frame)

    def _locate(self, copy: StackCopy, frame: int, code: Code, instruction: int) -> Frame | None:
        position = code.position_of(self.objects, instruction, frame, copy.read)
        if code.is_coroutine:
            self.coroutines.add((code.name, code.file))
        return (code.name, code.file, code.line_of(position)) if position >= code.first_traceable else None


def _unreadable() -> NoReturn:
    raise BadRead("a thread's C stack can't be read")


def stack_of(copy: StackCopy, decoded: list[DecodedFrame]) -> list[Frame]:
    """Outermost first."""
    frames = [frame for _, _, frame in reversed(decoded)]
    if copy.is_too_deep:
        frames.insert(0, TOO_DEEP)
    if copy.is_cut:
        frames.append(SHORT_CALLS)
    return frames


def struct_of(fields: list[tuple[int, str]]) -> tuple[struct.Struct, list[int]]:
    """A struct of these offsets and formats, and the position of each field in what it unpacks."""
    ordered, text = sorted(fields), "<"
    for offset, code in ordered:
        if offset < struct.calcsize(text):
            raise BadRead("fields overlap")
        text += f"{offset - struct.calcsize(text)}x{code}"
    return struct.Struct(text), [ordered.index(field) for field in fields]
