"""Reads much of a process's memory without making the process any larger.

Two ordinary ways of reading would. Reading a page that is swapped out, or that the process has not touched,
faults it in. And process_vm_readv pins each page, so the kernel first copies every page that a forked worker
still shares with its parent. /proc/PID/mem pins nothing, and /proc/PID/pagemap says which pages are present.
"""

import os
import re
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from fleetprof_workers.agent.linux.procfs import PAGE_BYTES

# In the top byte of a pagemap entry.
_PRESENT, _SWAPPED, _FILE_PAGE, _EXCLUSIVE = 0x80, 0x40, 0x20, 0x01
_IS_ANONYMOUS = bytes(flags & (_PRESENT | _FILE_PAGE) == _PRESENT for flags in range(256))
_RUN = re.compile(b"\1+")
_PAGES_PER_READ = 2**16
# A larger private mapping of a file is data, not a program's variables.
_MAX_DATA_SEGMENT_BYTES = 2**26
_MAX_OPEN_FILES = 256


class _Mapping(NamedTuple):
    start: int
    end: int
    writable: bool
    offset: int
    inode: int
    path: str


class ResidentMemory:
    """Raises ProcessLookupError once the process has exited or runs another program. Give any live thread."""

    def __init__(self, thread_id: int, checkpoint: Callable[[], object] = lambda: None) -> None:
        """`checkpoint` is called between the reads of the page map."""
        self._folder, self._open = f"/proc/{thread_id}", ExitStack()
        self._files: dict[tuple[int, str], int | None] = {}
        with self._open:
            self._memory, self._pagemap = (self._keep(f"{self._folder}/{n}") for n in ("mem", "pagemap"))
            self._mappings = list(self._private_mappings())
            self._mapping_starts = [mapping.start for mapping in self._mappings]
            writable = [mapping for mapping in self._mappings if mapping.writable]
            # Each of these three is a sorted list of start and end addresses.
            self.writable = _joined((mapping.start, mapping.end) for mapping in writable)
            self.anonymous = _joined(run for each in writable for run in self._runs(each, checkpoint))
            self.data_segments = [
                (mapping.start, mapping.end)
                for mapping in writable
                if mapping.inode and mapping.end - mapping.start <= _MAX_DATA_SEGMENT_BYTES
            ]
            self._starts, self._ends = ([0, *(run[side] for run in self.anonymous)] for side in (0, 1))
            self._open = self._open.pop_all()

    def close(self) -> None:
        self._open.close()

    def _keep(self, path: str) -> int:
        fd = os.open(path, os.O_RDONLY)
        self._open.callback(os.close, fd)
        return fd

    def _private_mappings(self) -> Iterator[_Mapping]:
        with open(f"{self._folder}/maps", errors="surrogateescape") as file:
            for line in file:
                span, permissions, offset, _, inode, *rest = line.rstrip("\n").split(maxsplit=5)
                path = "".join(rest)
                # Reading a device's memory can have side effects.
                if permissions[::3] == "rp" and (path == "/dev/zero" or not path.startswith("/dev/")):
                    start, end = (int(address, 16) for address in span.split("-"))
                    yield _Mapping(start, end, "w" in permissions, int(offset, 16), int(inode), path)

    def _page_flags(self, address: int, pages: int) -> bytes:
        return os.pread(self._pagemap, 8 * pages, 8 * (address // PAGE_BYTES))[7::8]

    def _runs(self, mapping: _Mapping, checkpoint: Callable[[], object]) -> Iterator[tuple[int, int]]:
        for start in range(mapping.start, mapping.end, _PAGES_PER_READ * PAGE_BYTES):
            checkpoint()
            flags = self._page_flags(start, min(_PAGES_PER_READ, (mapping.end - start) // PAGE_BYTES))
            for run in _RUN.finditer(flags.translate(_IS_ANONYMOUS)):
                yield start + run.start() * PAGE_BYTES, start + run.end() * PAGE_BYTES

    def read(self, address: int, size: int) -> bytes:
        """Always `size` bytes. What is not mapped, or not resident, reads as zeros."""
        if not 0 < address < 2**62 or not size:
            return bytes(size)
        if address + size <= self._ends[bisect_right(self._starts, address) - 1]:
            return self._read_present(address, size)
        first = address - address % PAGE_BYTES
        pages = range(first, address + size, PAGE_BYTES)
        parts = []
        for page, flags in zip(
            pages, self._page_flags(first, len(pages)).ljust(len(pages), b"\0"), strict=True
        ):
            start = max(page, address)
            parts.append(self._read_in_page(start, min(page + PAGE_BYTES, address + size) - start, flags))
        return b"".join(parts)

    def _read_present(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._memory, size, address)
        except OSError:
            return bytes(size)
        if not data:
            raise ProcessLookupError
        return data.ljust(size, b"\0")

    def _read_in_page(self, address: int, size: int, flags: int) -> bytes:
        index = bisect_right(self._mapping_starts, address) - 1
        if index < 0 or address >= (mapping := self._mappings[index]).end:
            # It was mapped after we began, perhaps for a table that has grown. A device's page is never this.
            is_ours = flags & (_PRESENT | _FILE_PAGE | _EXCLUSIVE) == _PRESENT | _EXCLUSIVE
            return self._read_present(address, size) if is_ours else bytes(size)
        if flags & _PRESENT:
            return self._read_present(address, size)
        if flags & _SWAPPED or not mapping.inode:
            return bytes(size)
        if (fd := self._file_of(mapping)) is None:
            # A library that was replaced on disk. This maps a few pages of the file cache into the process.
            return self._read_present(address, size)
        return os.pread(fd, size, mapping.offset + address - mapping.start).ljust(size, b"\0")

    def _file_of(self, mapping: _Mapping) -> int | None:
        """The process controls the path, so the file is opened only once it is known to be the mapped one."""
        key = (mapping.inode, mapping.path)
        if key not in self._files and len(self._files) < _MAX_OPEN_FILES:
            self._files[key] = None
            with suppress(OSError):
                handle = os.open(f"{self._folder}/root{mapping.path}", os.O_PATH | os.O_NOFOLLOW)
                try:
                    found = os.fstat(handle)
                    if stat.S_ISREG(found.st_mode) and found.st_ino == mapping.inode:
                        self._files[key] = self._keep(f"/proc/self/fd/{handle}")
                finally:
                    os.close(handle)
        return self._files.get(key)


def _joined(ranges: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
