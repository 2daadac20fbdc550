"""A process's mappings of code and stacks, and the files behind its code."""

import os
import time
from bisect import bisect_right
from contextlib import closing, suppress
from typing import BinaryIO

from fleetprof_workers.probe.linux import memory_files
from fleetprof_workers.probe.linux.mappings import Mapping
from fleetprof_workers.probe.linux.process_memory import ProcessMemory

_VDSO, _VDSO_FILE = "[vdso]", "linux-vdso.so.1"
_DELETED = " (deleted)"
# After reading the mappings, we wait this many times as long as that took before reading them again.
_REFRESH_RATIO = 50
_MAX_IMAGE_BYTES, _PIECE_BYTES = 2**26, 2**20
# In an ELF header: where its sections are, and how many there are.
_SECTION_FIELDS = ((40, 8), (60, 4))


def library_of(mapping: Mapping) -> str:
    """Its path in the process's own file system. Empty for code that was made at run time."""
    if mapping.path == _VDSO:
        return _VDSO_FILE
    is_library = mapping.has_file and not mapping.path.startswith(("/memfd:", "/dev/zero"))
    return mapping.path.removesuffix(_DELETED) if is_library else ""


class Libraries:
    def __init__(self, pid: int, memory: ProcessMemory) -> None:
        self._pid, self._memory = pid, memory
        self._mappings: list[Mapping] = []
        self._ends: list[int] = []
        self._refresh_at = 0.0

    def code_at(self, address: int, *, may_refresh: bool = True) -> Mapping | None:
        while True:
            mapping = self._first_after(address)
            if mapping and mapping.is_executable and address in mapping.addresses:
                return mapping
            if not (may_refresh and self._refresh()):
                return None

    def end_of_stack(self, address: int) -> int | None:
        while True:
            mapping = self._first_after(address)
            # The main thread's stack grows.
            if (
                mapping
                and mapping.is_writable
                and (address in mapping.addresses or mapping.path == "[stack]")
            ):
                return mapping.addresses.stop
            if not self._refresh():
                return None

    def _first_after(self, address: int) -> Mapping | None:
        index = bisect_right(self._ends, address)
        return self._mappings[index] if index < len(self._mappings) else None

    def _refresh(self) -> bool:
        if (began := time.monotonic()) < self._refresh_at:
            return False
        with suppress(OSError):
            # Those of a process that has exited are still needed for its last samples.
            self._mappings = self._memory.mappings() or self._mappings
        self._ends = [mapping.addresses.stop for mapping in self._mappings]
        self._refresh_at = began + _REFRESH_RATIO * (time.monotonic() - began)
        return True

    def open(self, mapping: Mapping) -> tuple[BinaryIO, int]:
        """The library's file and 0, or a copy of its memory and that memory's address. Raises OSError."""
        if mapping.has_file:
            with suppress(OSError):
                return self._memory.open_file(mapping), 0
            # For a deleted file. The kernel allows it only with CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN.
            with suppress(OSError):
                span = f"{mapping.addresses.start:x}-{mapping.addresses.stop:x}"
                if not mapping.path.startswith("/dev/"):
                    return open(f"/proc/{self._pid}/map_files/{span}", "rb", buffering=0), 0
        parts = [each for each in self._mappings if (each.inode, each.path) == (mapping.inode, mapping.path)]
        return self._copy(parts), parts[0].addresses.start

    def _copy(self, parts: list[Mapping]) -> BinaryIO:
        """All but its code, unless the tables share a mapping with that."""
        parts = [each for each in parts if each.is_private and not (each.is_executable and each.offset)]
        if not 0 < sum(len(each.addresses) for each in parts) <= _MAX_IMAGE_BYTES:
            raise FileNotFoundError
        image = open(memory_files.create("fleetprof-library"), "r+b", buffering=0)  # noqa: SIM115
        # A reader of its own, since each may bring only so many pages into the target's memory.
        with closing(ProcessMemory(self._pid)) as memory:
            for part in parts:
                for start in part.addresses[::_PIECE_BYTES]:
                    data = memory.read(start, min(_PIECE_BYTES, part.addresses.stop - start))
                    os.pwrite(image.fileno(), data, part.offset + start - part.addresses.start)
            if memory.has_refused_reads:
                image.close()
                raise FileNotFoundError
        for offset, size in _SECTION_FIELDS:
            os.pwrite(image.fileno(), bytes(size), offset)
        return image
