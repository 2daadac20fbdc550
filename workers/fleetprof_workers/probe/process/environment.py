"""Reads a few named variables from a process's environment."""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import closing

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace

_MAX_BYTES = 2**20
_MAX_VARIABLES = 4096
_MAX_VALUE_BYTES = 16384
_LIBC = re.compile(r"/(?:libc[.-]|ld-musl-)[^/]*$")


def variables(pid: int, names: Collection[str], *, live: bool = False) -> dict[str, str] | None:
    """Returns None if the environment can't be read. With `live`, also sees variables set since the start."""
    pid = procfs.live_thread(pid)
    block = procfs.read(f"/proc/{pid}/environ", _MAX_BYTES)
    if block is None:
        return None
    entries = block.split(b"\0")
    # setproctitle moves the environment to the heap, and overwrites the original with the title and NULs.
    erased = block.endswith(b"\0\0")
    if erased or live:
        try:
            entries = list(_live_entries(pid, tuple(f"{name}=".encode() for name in names)))
        except (OSError, LookupError, struct.error):
            if erased:
                return None
    pairs = (entry.decode(errors="replace").partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name in names}


def _live_entries(pid: int, prefixes: tuple[bytes, ...]) -> Iterator[bytes]:
    """Follows the C library's `environ` pointer in the process's memory."""
    with closing(AddressSpace(pid)) as memory:
        symbol = memory.variable_address(_LIBC, "__environ")
        if symbol is None:
            raise LookupError("no __environ")
        (table,) = struct.unpack("Q", memory.read(symbol, 8))
        if not (pointers := memory.read(table, 8 * _MAX_VARIABLES)):
            raise LookupError("__environ points to unmapped memory")
        for (address,) in struct.iter_unpack("Q", pointers):
            if not address:
                return
            if memory.read(address, 64).startswith(prefixes):
                yield memory.read(address, _MAX_VALUE_BYTES).partition(b"\0")[0]
