"""Reads another process's memory without making that process any larger. Every read of a target comes here.

Two ordinary ways of reading would. process_vm_readv pins each page, so the kernel first copies every page
that a forked worker still shares with its parent. /proc/PID/mem pins nothing, but it faults in any page
that is absent. So the page map is asked first, and an absent page is taken from its file, or as zeros.
"""

import os
import stat
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import repeat
from typing import BinaryIO

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.mappings import Mapping, read_mappings
from fleetprof_workers.probe.linux.page_map import PRESENT, SWAPPED, PageMap
from fleetprof_workers.probe.linux.procfs import PAGE_BYTES

_MAX_ADDRESS = 2**62
_MAX_READ_BYTES = 4 * 2**20
_MAX_KNOWN_PAGES = 2**14
# A page that is swapped out, or is of a deleted library, can be read only by bringing it in. This much is
# enough for the stacks of a process that has been hung for long.
_MAX_FAULTED_PAGES = 1024
# With more regions than this, a page that several of them share is read once.
_MANY_REGIONS = 32
# A stale pointer makes us read the mappings again. The next such read waits this many times as long as one
# took.
_REFRESH_RATIO = 100


class ProcessMemory:
    """It is tied to one address space. Reads raise ProcessLookupError after an exit or an exec."""

    def __init__(self, pid: int) -> None:
        """Raises PermissionError if the kernel refuses."""
        self._pid, self._thread_id = pid, procfs.live_thread(pid)
        with ExitStack() as files:
            self._file = os.open(f"/proc/{self._thread_id}/mem", os.O_RDONLY)
            files.callback(os.close, self._file)
            self.page_map = PageMap(self._thread_id)
            files.callback(self.page_map.close)
            self._files = files.pop_all()
        self._present: set[int] = set()
        self._faults_left = _MAX_FAULTED_PAGES
        self._mappings: list[Mapping] = []
        self._refresh_at = 0.0

    def close(self) -> None:
        self._files.close()

    def forget_pages(self) -> None:
        """For a reader that goes on for long. Pages leave memory meanwhile, and others are needed."""
        self._present, self._faults_left = set(), _MAX_FAULTED_PAGES

    @property
    def has_refused_reads(self) -> bool:
        """Whether a read gave nothing because too many pages had been brought into memory."""
        return self._faults_left < 0

    def is_current(self) -> bool:
        """False once the process has exited, or runs another program."""
        try:
            # Address 0 is never mapped.
            self.read_present(0, 1)
        except ProcessLookupError:
            return False
        return True

    def mappings(self) -> list[Mapping]:
        """Reads them anew."""
        began, self._thread_id = time.monotonic(), procfs.live_thread(self._pid)
        try:
            self._mappings = read_mappings(self._thread_id)
        except FileNotFoundError:
            raise ProcessLookupError from None
        self._refresh_at = began + _REFRESH_RATIO * (time.monotonic() - began)
        return self._mappings

    def read(self, address: int, size: int) -> bytes:
        """Returns fewer bytes, or none, where the memory can't be read."""
        if not (0 < address < _MAX_ADDRESS and 0 < size <= _MAX_READ_BYTES):
            return b""
        if self._are_present(address, size):
            return self.read_present(address, size)
        parts, end = [], address + size
        while address < end:
            wanted = min(end - address, PAGE_BYTES - address % PAGE_BYTES)
            parts.append(self.read_in_page(address, wanted))
            if len(parts[-1]) < wanted:
                break
            address += wanted
        return b"".join(parts)

    def gather(self, regions: Sequence[int]) -> bytes | None:
        """Joins the bytes of regions given as address, size, address, size. None if any can't be read."""
        if len(regions) == 2:
            address, size = regions
            # Most reads are these, and are made on a core that we have taken from the target.
            if address // PAGE_BYTES in self._present and size <= PAGE_BYTES - address % PAGE_BYTES:
                try:
                    if data := os.pread(self._file, size, address):
                        return data
                except OSError:
                    return None
            data = self.read(address, size)
            return data if len(data) == size else None
        addresses, sizes = regions[::2], regions[1::2]
        is_many = len(sizes) > _MANY_REGIONS
        data = b"".join(self._read_many(addresses, sizes) if is_many else map(self.read, addresses, sizes))
        return data if len(data) == sum(sizes) else None

    def _read_many(self, addresses: Sequence[int], sizes: Sequence[int]) -> Iterator[bytes]:
        """Only shared pages are read whole and kept. Each greenlet's frames have a page of their own."""
        numbers = [address // PAGE_BYTES for address in addresses]
        counts = Counter(numbers)
        pages: dict[int, bytes] = {}
        for number, address, size in zip(numbers, addresses, sizes, strict=True):
            page, within = pages.get(number), address % PAGE_BYTES
            if page is None and counts[number] > 1:
                page = pages[number] = self.read(address - within, PAGE_BYTES)
            if page is not None and within + size <= PAGE_BYTES:
                yield page[within : within + size]
            else:
                yield self.read(address, size)

    def prepare(self, regions: Sequence[int]) -> Callable[[], bytes | None]:
        """`gather` for regions that are read often, with as little as possible left to do."""
        addresses, sizes = regions[::2], regions[1::2]
        if not all(map(self._are_present, addresses, sizes)):
            return partial(self.gather, regions)
        pread, files, wanted = os.pread, repeat(self._file), sum(sizes)

        def gather() -> bytes | None:
            try:
                data = b"".join(map(pread, files, sizes, addresses))
            except OSError:
                return None
            return data if len(data) == wanted else self.gather(regions)

        return gather

    def _are_present(self, address: int, size: int) -> bool:
        """The answer is cached. A page that has since left memory is brought back, or read as zeros."""
        pages = range(address // PAGE_BYTES, (address + size - 1) // PAGE_BYTES + 1)
        if self._present.issuperset(pages):
            return True
        if min(self.page_map.flags(address, len(pages)), default=0) < PRESENT:
            return False
        if len(self._present) > _MAX_KNOWN_PAGES:
            self._present.clear()
        self._present.update(pages)
        return True

    def read_present(self, address: int, size: int) -> bytes:
        """For pages that the page map has shown to be in memory."""
        try:
            data = os.pread(self._file, size, address)
        except OSError:
            return b""
        if not data:
            raise ProcessLookupError
        return data

    def read_in_page(self, address: int, size: int) -> bytes:
        """For a page that may be absent."""
        if not (flags := self.page_map.flags(address, 1)):
            # There is no such address, or no process any more. This read can only tell which.
            return self.read_present(address, size)
        if flags[0] & PRESENT:
            return self.read_present(address, size)
        if flags[0] & SWAPPED:
            # If the kernel is only migrating the page, this read waits until it is back.
            return self._fault_in(address, size)
        mapping = self._mapping_at(address)
        if not (mapping and mapping.is_private):
            return b""
        if not mapping.has_file:
            return bytes(size)
        if data := self._read_file(mapping, address, size):
            return data
        # An interpreter that was replaced on disk has its symbols and the names of its types only here.
        is_code = any(other.inode == mapping.inode and other.is_executable for other in self._mappings)
        return self._fault_in(address, size) if is_code else b""

    def _fault_in(self, address: int, size: int) -> bytes:
        self._faults_left -= 1
        return self.read_present(address, size) if self._faults_left >= 0 else b""

    def _mapping_at(self, address: int) -> Mapping | None:
        mappings = self._mappings
        index = bisect_right(mappings, address, key=lambda mapping: mapping.addresses.start) - 1
        if index >= 0 and address in mappings[index].addresses:
            return mappings[index]
        if time.monotonic() < self._refresh_at:
            return None
        self.mappings()
        return self._mapping_at(address)

    def _read_file(self, mapping: Mapping, address: int, size: int) -> bytes | None:
        with suppress(OSError), self.open_file(mapping) as file:
            data = os.pread(file.fileno(), size, mapping.offset + address - mapping.addresses.start)
            return data.ljust(size, b"\0")
        return None

    def open_file(self, mapping: Mapping) -> BinaryIO:
        """The process controls the path, so the file is opened only once it is known to be the mapped one."""
        handle = os.open(f"/proc/{self._thread_id}/root{mapping.path}", os.O_PATH | os.O_NOFOLLOW)
        try:
            found = os.fstat(handle)
            if not (stat.S_ISREG(found.st_mode) and found.st_ino == mapping.inode):
                raise FileNotFoundError(mapping.path)
            return open(f"/proc/self/fd/{handle}", "rb", buffering=0)
        finally:
            os.close(handle)
