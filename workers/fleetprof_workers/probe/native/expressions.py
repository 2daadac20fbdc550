"""The DWARF expressions of unwind tables. One that can't be computed raises LookupError."""

import operator
from collections.abc import Callable, Mapping, Sequence

from fleetprof_workers.probe.native.tables.messages import Operation

_DEREF, _PLUS_CONSTANT, _REGISTER, _BASE_REGISTER, _FRAME, _VALUE = 0x06, 0x23, 0x90, 0x92, 0x9C, 0x9F
_CONSTANTS, _LITERALS, _BASE_REGISTERS = range(0x08, 0x12), range(0x30, 0x50), range(0x70, 0x90)
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x22: operator.add,
    0x24: lambda value, bits: value << (bits & 63),
    0x2A: operator.ge,
}

# Where a register is saved: an offset from the caller's stack pointer, or an expression.
Place = int | list[Operation]


def base_and_offset(operations: list[Operation]) -> tuple[int | None, int]:
    (code, register, offset), *more = operations
    return (int(register), int(offset)) if code == _BASE_REGISTER and not more else (None, 0)


def place_of(operations: list[Operation]) -> Place:
    is_offset = [code for code, _, _ in operations] == [_FRAME, _PLUS_CONSTANT]
    return int(operations[1][1]) if is_offset else [(int(a), int(b), int(c)) for a, b, c in operations]


def saved_value(
    place: list[Operation], registers: Mapping[int, int], word: Callable[[int], int], frame: int
) -> int:
    value = evaluate(place, registers, word, frame)
    return value if place[-1][0] in (_VALUE, _REGISTER) else word(value)


def evaluate(
    operations: Sequence[Operation], registers: Mapping[int, int], word: Callable[[int], int], frame: int = 0
) -> int:
    stack: list[int] = []
    for code, first, second in operations:
        if code in _BASE_REGISTERS:
            stack.append(registers[code - _BASE_REGISTERS.start] + first)
        elif code in (_REGISTER, _BASE_REGISTER):
            stack.append(registers[first] + second)
        elif code in _LITERALS or code in _CONSTANTS:
            stack.append(first if code in _CONSTANTS else code - _LITERALS.start)
        elif code == _FRAME:
            stack.append(frame)
        elif code == _DEREF:
            stack.append(word(stack.pop()))
        elif code == _PLUS_CONSTANT:
            stack[-1] += first
        elif code != _VALUE:
            right = stack.pop()
            stack[-1] = _BINARY[code](stack[-1], right) % 2**64
    return stack[-1]
