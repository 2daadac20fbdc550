"""Follows a copy of a native stack from its innermost function outwards."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fleetprof.common.source_paths import NO_FILE
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.arch import FRAME_POINTER, PROGRAM_COUNTER, RETURN_ADDRESS, STACK_POINTER
from fleetprof_workers.probe.linux.elf import Read
from fleetprof_workers.probe.native.copies import NativeCopy
from fleetprof_workers.probe.native.expressions import evaluate, saved_value
from fleetprof_workers.probe.native.sites import Site, Sites, UnwindRule

_MAX_FRAMES, _MAX_DEDUCTIONS = 8192, 3
_MAX_GENERATED_FRAME_BYTES = 1024
# For code without a table that keeps a frame pointer, as some generated code does.
_BY_FRAME_POINTER = UnwindRule(FRAME_POINTER, 16, ((RETURN_ADDRESS, -8), (FRAME_POINTER, -16)))


class Unwound(NamedTuple):
    # Innermost first, each with its stack pointer.
    frames: list[tuple[int, Site]]
    is_whole: bool


class Unwinder:
    def __init__(self, sites: Sites, read: Read) -> None:
        self._sites, self._code = sites, lru_cache(4096)(read)

    def unwind(self, copy: NativeCopy, until: int) -> Unwound:
        """It is whole once it has reached the outermost function, or passed the address `until`."""
        return self._follow(
            copy, dict(copy.registers), copy.registers[PROGRAM_COUNTER], until, deductions=_MAX_DEDUCTIONS
        )

    def _follow(
        self, copy: NativeCopy, registers: dict[int, int], address: int, until: int, *, deductions: int
    ) -> Unwound:
        sites, frames = self._sites, list[tuple[int, Site]]()
        while len(frames) < _MAX_FRAMES and (site := sites[address]):
            frames.append((registers[STACK_POINTER], site))
            rule = site.rule
            if registers[STACK_POINTER] > until or (rule and rule.is_outermost):
                return Unwound(frames, is_whole=True)
            if not rule or _lacks_register(rule, registers):
                rest = self._deduce(copy, registers, site, until, deductions - 1) if deductions else None
                return (
                    Unwound(frames + rest.frames, is_whole=True) if rest else Unwound(frames, is_whole=False)
                )
            if not _step(copy, registers, rule):
                break
            # A call can be the last instruction of its function.
            address = registers[PROGRAM_COUNTER] - (not rule.is_signal)
        return Unwound(frames, is_whole=False)

    def _deduce(
        self, copy: NativeCopy, registers: dict[int, int], site: Site, until: int, deductions: int
    ) -> Unwound | None:
        """The callers of a function that has no table, or whose frame pointer the kernel doesn't show.

        They count only if a call instruction led there, and they can be followed to the end.
        """
        possible = self._callers_by_frame_record if arch.IS_ARM else self._callers_by_prologue
        for outer in possible(copy, registers, site):
            if self._follows_call(outer[PROGRAM_COUNTER]):
                rest = self._follow(copy, outer, outer[PROGRAM_COUNTER] - 1, until, deductions=deductions)
                if rest.is_whole:
                    return rest
        return None

    def _callers_by_frame_record(
        self, copy: NativeCopy, registers: dict[int, int], site: Site
    ) -> Iterator[dict[int, int]]:
        """On arm64, a function that makes calls saves the frame pointer and the return address together.

        The kernel shows neither for a sleeping thread. If its innermost function makes no calls, the record
        at the stack pointer is its caller's, which is then left out.
        """
        lowest = registers[STACK_POINTER]
        records = (
            [(registers[FRAME_POINTER], registers[RETURN_ADDRESS])] if RETURN_ADDRESS in registers else []
        )
        with suppress(IndexError):
            at = registers.get(FRAME_POINTER, lowest)
            records.append((copy.word(at), copy.word(at + 8)))
        for pointer, returns_to in records:
            address = returns_to % arch.ADDRESS_LIMIT
            caller = self._sites[address - 1] if self._sites.is_in_library(address) else None
            rule = caller.rule if caller else None
            if rule and isinstance(place := dict(rule.saved).get(FRAME_POINTER), int):
                bottom = pointer - place - rule.offset if rule.base == STACK_POINTER else lowest
                if bottom >= lowest:
                    yield {FRAME_POINTER: pointer, STACK_POINTER: bottom, PROGRAM_COUNTER: address}

    def _callers_by_prologue(
        self, copy: NativeCopy, registers: dict[int, int], site: Site
    ) -> Iterator[dict[int, int]]:
        """Their registers, going by how much of the stack the function's first instructions take."""
        prologue = self._code(site.start, arch.PROLOGUE_BYTES)
        if site.rule:
            lowest = registers[STACK_POINTER] + site.rule.pushed_bytes
            tries = [({FRAME_POINTER: lowest + size}, site.rule) for size in arch.reserved_bytes(prologue)]
        else:
            # Handwritten code keeps its first stack pointer in a base register while it aligns the stack.
            size = arch.pushed_bytes(prologue) + arch.reserved_bytes(prologue)[0] + 8
            bases = [*arch.BASE_REGISTERS, STACK_POINTER] if prologue else []
            if arch.STUB.match(self._code(registers[PROGRAM_COUNTER], arch.CALL_BYTES)):
                size, bases = 8, [STACK_POINTER]
            tries = [({}, UnwindRule(base, size, ((RETURN_ADDRESS, -8),))) for base in bases]
            tries += [({}, _BY_FRAME_POINTER)]
        for guessed, rule in tries:
            if _step(copy, outer := registers | guessed, rule):
                yield outer
                if not site.rule:
                    # It may have changed the frame pointer.
                    yield {name: value for name, value in outer.items() if name != FRAME_POINTER}
        if site.frame[1] == NO_FILE:
            yield from self._callers_of_generated_code(copy, registers)

    def _callers_of_generated_code(
        self, copy: NativeCopy, registers: dict[int, int]
    ) -> Iterator[dict[int, int]]:
        """Such a function has no known start. It is called through a pointer, and has a small frame."""
        for size in range(8, _MAX_GENERATED_FRAME_BYTES, 8):
            if not _step(
                copy, outer := registers.copy(), UnwindRule(STACK_POINTER, size, ((RETURN_ADDRESS, -8),))
            ):
                return
            if self._sites.is_in_library(outer[PROGRAM_COUNTER]) and self._follows_call(
                outer[PROGRAM_COUNTER], arch.INDIRECT_CALL
            ):
                # Its callers' frame pointer is among the registers that it has pushed, or is unchanged.
                pushed = range(
                    outer[STACK_POINTER] - 16, outer[STACK_POINTER] - 16 - 8 * len(arch.CALLEE_SAVED), -8
                )
                for value in (
                    *(copy.word(at) for at in pushed if at >= copy.start),
                    outer.get(FRAME_POINTER, 0),
                ):
                    if outer[STACK_POINTER] <= value < copy.end:
                        yield outer | {FRAME_POINTER: value}
                yield outer

    def _follows_call(self, address: int, call: re.Pattern[bytes] = arch.CALL) -> bool:
        is_code = bool(self._sites[address - 1])
        return is_code and bool(call.search(self._code(address - arch.CALL_BYTES, arch.CALL_BYTES)))


def _lacks_register(rule: UnwindRule, registers: dict[int, int]) -> bool:
    if rule.base == FRAME_POINTER and FRAME_POINTER not in registers:
        return True
    return RETURN_ADDRESS not in registers and (not rule.saved or rule.saved[-1][0] != RETURN_ADDRESS)


def _step(copy: NativeCopy, registers: dict[int, int], rule: UnwindRule) -> bool:
    """Changes the registers to the caller's. False if the rule can't be applied."""
    word = copy.word
    try:
        if rule.base is None:
            frame = evaluate(rule.expression, registers, word)
        else:
            frame = registers[rule.base] + rule.offset
        # A function that keeps its return address in a register may use no stack.
        if frame < registers[STACK_POINTER] + (not arch.IS_ARM):
            return False
        for register, place in rule.saved:
            if not isinstance(place, int):
                registers[register] = saved_value(place, registers, word, frame)
            # As a function returns, its table still lists the registers that it has restored.
            elif frame + place >= copy.start:
                registers[register] = word(frame + place)
        if arch.IS_ARM:
            # Pointer authentication puts a signature in the upper bits.
            registers[PROGRAM_COUNTER] = registers.pop(RETURN_ADDRESS) % arch.ADDRESS_LIMIT
    except (LookupError, TypeError, ValueError):
        return False
    registers[STACK_POINTER] = frame
    return True
