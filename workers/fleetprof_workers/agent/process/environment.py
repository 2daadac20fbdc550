"""Reading a few named variables from a process's environment."""

import os
import re
import struct
from collections.abc import Callable, Collection, Iterator

from fleetprof_workers.agent.linux import procfs

_MAX_BYTES = 2**20
_MAX_VARIABLES = 4096
_MAX_VALUE_BYTES = 16384
_LIBC = re.compile(r"/(?:libc[.-]|ld-musl-)[^/]*$")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5

# Takes a size and an address.
Reader = Callable[[int, int], bytes]


def variables(pid: int, names: Collection[str], *, live: bool = False) -> dict[str, str] | None:
    """None where the environment can't be read. `live` also sees what the process has set itself."""
    block = procfs.read(f"/proc/{pid}/environ", _MAX_BYTES)
    if block is None:
        return None
    entries = block.split(b"\0")
    # setproctitle moves the environment to the heap, and fills its place with the title and NULs.
    erased = block.endswith(b"\0\0")
    if erased or live:
        try:
            entries = list(_live_entries(pid, tuple(f"{name}=".encode() for name in names)))
        except (OSError, OverflowError, LookupError, struct.error):
            if erased:
                return None
    pairs = (entry.decode(errors="replace").partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name in names}


def _live_entries(pid: int, prefixes: tuple[bytes, ...]) -> Iterator[bytes]:
    """Follows the C library's `environ` in the process's memory, which neither pauses nor wakes it."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:

        def read(size: int, address: int) -> bytes:
            return os.pread(memory.fileno(), size, address)

        symbol = next(filter(None, (_find_symbol(read, base, b"__environ") for base in _images(pid))), None)
        if symbol is None:
            raise LookupError("no __environ")
        (table,) = struct.unpack("Q", read(8, symbol))
        for (address,) in struct.iter_unpack("Q", read(8 * _MAX_VARIABLES, table)):
            if not address:
                return
            if read(64, address).startswith(prefixes):
                yield read(_MAX_VALUE_BYTES, address).partition(b"\0")[0]


def _images(pid: int) -> list[int]:
    """Where the program and its C library are loaded. The program's copy of a variable is the one in use."""
    executable = os.readlink(f"/proc/{pid}/exe")
    rows = [line.split(maxsplit=5) for line in procfs.maps(pid).splitlines()]
    starts = [(row[5], int(row[0].partition("-")[0], 16)) for row in rows if row[5:] and not int(row[2], 16)]
    program = [start for path, start in starts if path == executable]
    return program[:1] + [start for path, start in starts if _LIBC.search(path)][:1]


def _find_symbol(read: Reader, base: int, name: bytes) -> int | None:
    """Looks a name up in the GNU hash table of a 64-bit ELF image in memory."""
    header = read(64, base)
    if not header.startswith(b"\x7fELF\x02"):
        return None
    (table_offset,), (count,) = struct.unpack_from("Q", header, 32), struct.unpack_from("H", header, 56)
    segments = list(struct.iter_unpack("I12xQ32x", read(56 * count, base + table_offset)))
    bias = base - min((address for kind, address in segments if kind == _PT_LOAD), default=0)
    tags: dict[int, int] = {}
    for tag, value in struct.iter_unpack("QQ", read(16 * 64, bias + dict(segments)[_PT_DYNAMIC])):
        if not tag:
            break
        # glibc's loader makes these addresses absolute, and musl's doesn't.
        tags[tag] = value if value >= base else value + bias

    buckets, first_symbol, filter_words = struct.unpack("III", read(12, tags[_DT_GNU_HASH]))
    buckets_at = tags[_DT_GNU_HASH] + 16 + 8 * filter_words
    digest = 5381
    for byte in name:
        digest = (digest * 33 + byte) & 0xFFFFFFFF
    (start,) = struct.unpack("I", read(4, buckets_at + 4 * (digest % max(buckets, 1))))
    for index in range(start, start + 64) if start else ():
        name_offset, section, address = struct.unpack("I2xHQ", read(16, tags[_DT_SYMTAB] + 24 * index))
        if section and read(len(name) + 1, tags[_DT_STRTAB] + name_offset) == name + b"\0":
            return int(bias + address)
        (link,) = struct.unpack("I", read(4, buckets_at + 4 * (buckets + index - first_symbol)))
        if link & 1:
            break
    return None
