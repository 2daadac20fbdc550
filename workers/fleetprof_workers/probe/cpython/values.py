"""Local variables, as short text. It reads the built-in types, and names the type of anything else."""

import struct
import zlib
from collections.abc import Iterable

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Code, Read
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK, DecodedCopies

_MAX_LOCALS = 256
_MAX_LENGTH = 128
_MAX_ITEMS = 32
# What must be left of the length to show one more item.
_MIN_ROOM = 8
_TAGGED_INT = 3
_FINGERPRINTED_FRAMES = 3


def local_names(objects: Objects, code: Code) -> list[str]:
    """In the order of a frame's slots. A slot whose argument has moved to a cell has an empty name."""
    names = [objects.text(name, MAX_NAME_LENGTH).value for name in code.variable_names(objects, _MAX_LOCALS)]
    if len(code.name_tuples) == 1:
        return names
    last = {name: index for index, name in enumerate(names)}
    return [name if last[name] == index else "" for index, name in enumerate(names)]


def locals_of(objects: Objects, read_frame: Read, frame: int, code: Code) -> dict[str, str]:
    """The values are read after the copy, so one that a running thread has freed since shows as `?`."""
    try:
        names = local_names(objects, code)
        slots = read_frame(frame + objects.layout.frame_locals, 8 * len(names))
    except BadRead:
        return {}
    found = {}
    for index, name in enumerate(names):
        slot = word_in(slots, 8 * index)
        address = slot & POINTER_MASK if slot & 3 != _TAGGED_INT else 0
        try:
            if address and objects.type_of(address).name == "cell":
                address = objects.word(address + objects.layout.cell_value)
            if address and name:
                found[name] = describe_value(objects, address)
        except BadRead:
            found[name] = "?"
    return found


def fingerprint_of(objects: Objects, copies: DecodedCopies, *, with_values: bool) -> int:
    """A hash of where a thread's frames are and of what their variables point to.

    A new number or string often gets the address of the last one. So `with_values` adds the values in the
    innermost frames, except those of containers, which other threads may change.
    """
    checksum = 0
    for copy, frames in copies:
        for depth, (address, code, _) in enumerate(frames or ()):
            size = 8 * min(code.local_count(objects), _MAX_LOCALS)
            slots = copy.read(address + objects.layout.frame_locals, size) if size else b""
            checksum = zlib.crc32(address.to_bytes(8, "little") + slots, checksum)
            if with_values and depth < _FINGERPRINTED_FRAMES:
                values = locals_of(objects, copy.read, address, code).values()
                plain = [value for value in values if not value.startswith(("[", "{", "("))]
                checksum = zlib.crc32(ascii(plain).encode(), checksum)
    return checksum


def describe_value(objects: Objects, address: int, room: int = _MAX_LENGTH) -> str:
    layout, name = objects.layout, objects.type_of(address).name
    match name:
        case "NoneType":
            return "None"
        case "bool":
            return str(bool(objects.integer(address)))
        case "int" if (number := objects.integer(address)) is not None:
            return str(number)
        case "float":
            return repr(struct.unpack("<d", read(objects.memory, address + layout.float_value, 8))[0])
        case "str":
            return '"' + objects.text(address, max(room, _MIN_ROOM)).value.replace('"', '\\"') + '"'
        case "bytes":
            data = objects.bytes_at(address, room + 1)
            return repr(data[:room]) + ("…" if len(data) > room else "")
        case "tuple":
            items = objects.tuple_items(address, _MAX_ITEMS + 1)
            return _join(objects, "()", ((item,) for item in items), room)
        case "list":
            return _join(objects, "[]", ((item,) for item in objects.items(address, _MAX_ITEMS + 1)), room)
        case "dict":
            return _join(objects, "{}", objects.dict_items(address, 4 * _MAX_ITEMS), room)
    return f"<{name} at {address:#x}>"


def _join(objects: Objects, brackets: str, items: Iterable[tuple[int, ...]], room: int) -> str:
    """Each level of nesting halves the room, so a container that holds itself ends too."""
    parts: list[str] = []
    for item in items:
        if room < _MIN_ROOM or len(parts) == _MAX_ITEMS:
            parts.append("…")
            break
        parts.append(": ".join(describe_value(objects, address, room // 2) for address in item))
        room -= len(parts[-1]) + 2
    return brackets[0] + ", ".join(parts) + brackets[1]
