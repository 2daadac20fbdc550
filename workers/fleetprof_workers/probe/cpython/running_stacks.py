"""Reads the stack of a thread that keeps running, and keeps the frames that can be trusted.

One copy can mix two moments. To keep only the samples on which several copies agree would favour long calls.
So the first copy is always the sample, and the others only prove which chains of calls exist. The sample
keeps as much as has been proven, then or earlier, and the rest of it becomes the frame `<short calls>`.
"""

from contextlib import suppress

from fleetprof_workers.probe.cpython.code import Code
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.runtime import ThreadState
from fleetprof_workers.probe.cpython.stacks import DecodedFrame, StackCopy, StackReader, StaleThreadState

_COPIES, _MAX_ROUNDS = 3, 8
_MAX_REMEMBERED = 2**15


class RunningStacks:
    def __init__(self, reader: StackReader) -> None:
        self._reader, self._layout = reader, reader.objects.layout
        # Hashes of the chains of calls that have been proven.
        self._proven: set[int] = set()
        # By code and instruction.
        self._is_return: dict[tuple[Code, int], bool] = {}

    def copy(self, state: ThreadState) -> StackCopy:
        copies: list[StackCopy] = []
        for round_number in range(_MAX_ROUNDS):
            # The first has its code checked before and after the others are taken, so they had that code.
            taken = [
                self._try_copy(state, with_codes=not copies and not at) for at in range(_COPIES - len(copies))
            ]
            # An empty stack is accepted only after several rounds.
            may_be_empty = round_number >= _MAX_ROUNDS // 2
            valid = [
                copy for copy in taken if copy and self._is_valid(copy) and (copy.frames or may_be_empty)
            ]
            if copies:
                copies += valid
            elif valid and valid[0] is taken[0]:
                copies, valid[0].is_retake = valid, round_number > 0
            if len(copies) == _COPIES:
                first = copies[0]
                first.agreed = min(self._agreed_frames(first, other) for other in copies[1:])
                if first.agreed or not first.frames:
                    self._drop_freed_code(first)
                    return first
                copies = []
        raise BadRead("the stack kept changing")

    def _drop_freed_code(self, copy: StackCopy) -> None:
        checked, are_unchanged = copy.checked_codes, self._reader.cache.are_unchanged
        if checked and not are_unchanged(list(checked.values())):
            copy.checked_codes = {at: code for at, code in checked.items() if are_unchanged([code])}

    def _try_copy(self, state: ThreadState, *, with_codes: bool) -> StackCopy | None:
        try:
            return self._reader.copy(state, with_codes=with_codes)
        except StaleThreadState:
            raise
        except BadRead:
            return None

    def _is_valid(self, copy: StackCopy) -> bool:
        # A generator that has yielded has no caller.
        is_unlinked = bool(copy.frames) and not copy.is_too_deep and self._is_suspended(copy)
        return self._reader.is_whole(copy) and not is_unlinked

    def _is_suspended(self, copy: StackCopy) -> bool:
        """Whether its outermost frame is a generator's that has yielded."""
        layout, owner = self._layout, self._reader.fields_in_order(copy.frames[-1])[3]
        return bool(
            owner != layout.state_executing if layout.has_heap_frames else owner == layout.owner_generator
        )

    def _agreed_frames(self, first: StackCopy, other: StackCopy) -> int:
        """A caller must be at the same instruction in both. The last frame need only be of the same code."""
        in_order, count = self._reader.fields_in_order, 0
        pairs = zip(first.frames[::-1], other.frames[::-1], strict=False)
        for count, (ours, theirs) in enumerate(pairs, 1):
            if ours != theirs:
                return count if in_order(ours)[:2] == in_order(theirs)[:2] else count - 1
        return count

    def decode(self, copy: StackCopy, freed: set[Code]) -> list[DecodedFrame] | None:
        """The trusted frames, innermost first, or None if there are none. Sets `copy.is_cut`."""
        if len(self._proven) + len(self._is_return) > _MAX_REMEMBERED:
            self._proven, self._is_return = set(), {}
        kept: list[DecodedFrame] = []
        # A retake is from a later moment, so only the frames on which its copies agree are kept.
        depth, chain = (copy.agreed or 0) if copy.is_retake else len(copy.frames), 0
        with suppress(BadRead):
            for outer in range(depth):
                if not (decoded := self._reader.decode_frame(copy, ~outer, freed)):
                    continue
                _, code, (name, file, line) = decoded
                if self._has_finished(copy, ~outer, code):
                    break
                chain = hash((chain, name, file))
                if outer < (copy.agreed or 0):
                    self._proven.add(chain)
                elif chain not in self._proven:
                    break
                kept.append(decoded)
                chain = hash((chain, line))
            else:
                copy.is_cut = depth < len(copy.frames)
                return kept[::-1] if kept or not copy.frames else None
        copy.is_cut = True
        return kept[::-1] or None

    def _has_finished(self, copy: StackCopy, index: int, code: Code) -> bool:
        """A frame stays in memory after it returns, and can then seem to have a new caller."""
        layout = self._layout
        _, _, instruction, state = self._reader.fields_in_order(copy.frames[index])
        if layout.has_heap_frames:
            return bool(state != layout.state_executing)
        if (code, instruction) not in self._is_return:
            opcode = read(self._reader.objects.memory, instruction, 1)[0]
            self._is_return[code, instruction] = opcode in (layout.opcode_return, layout.opcode_return_const)
        return self._is_return[code, instruction]
