"""Which pages of a process are in memory, from /proc/PID/pagemap. Asking changes nothing."""

import fcntl
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from fleetprof_workers.agent.linux.procfs import PAGE_BYTES

# In the top byte of a page's entry. A device's memory is never shown as present.
PRESENT, SWAPPED, _FILE_PAGE = 0x80, 0x40, 0x20
_IS_ANONYMOUS = bytes(flags & (PRESENT | _FILE_PAGE) == PRESENT for flags in range(256))
_RUN = re.compile(b"\1+")
_PART_BYTES = 2**26
# Listing a mapping's pages takes about 7 ms for each GiB, used or not. Some allocators reserve terabytes.
_SPARSE_BYTES = 2**31
_EMPTY_PARTS_TO_STOP = 32
# The ioctl of Linux 6.7 and later, and its category of pages that are in memory.
_PAGEMAP_SCAN, _PAGE_IS_PRESENT = 0xC0606610, 8
_ANONYMOUS_SIZE = re.compile(r"^([0-9a-f]+)-.*?^Anonymous: +(\d+) kB", re.MULTILINE | re.DOTALL)


class PageMap:
    def __init__(self, thread_id: int) -> None:
        self._folder = f"/proc/{thread_id}"
        self._file = os.open(f"{self._folder}/pagemap", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._file)

    def flags(self, address: int, pages: int) -> bytes:
        """One byte for each page. There are none past the last address, or once the process has exited."""
        return os.pread(self._file, 8 * pages, 8 * (address // PAGE_BYTES))[7::8]

    def anonymous_runs(
        self, mappings: Iterable[range], checkpoint: Callable[[], object] = lambda: None
    ) -> Iterator[range]:
        """The pages that are in memory and are no file's, in no order. Calls `checkpoint` between reads."""
        self.__dict__.pop("_anonymous_bytes", None)
        parts: Iterator[list[range]]
        for mapping in mappings:
            if len(mapping) < _SPARSE_BYTES:
                parts = (self._runs_from(start, mapping) for start in mapping[::_PART_BYTES])
            else:
                parts = self._skip_gaps(mapping) if self._can_scan else self._read_from_both_ends(mapping)
            for runs in parts:
                checkpoint()
                yield from runs

    def _runs_from(self, start: int, mapping: range) -> list[range]:
        flags = self.flags(start, min(_PART_BYTES, mapping.stop - start) // PAGE_BYTES)
        return [
            range(start + run.start() * PAGE_BYTES, start + run.end() * PAGE_BYTES)
            for run in _RUN.finditer(flags.translate(_IS_ANONYMOUS))
        ]

    @cached_property
    def _can_scan(self) -> bool:
        try:
            self._first_present(0, PAGE_BYTES)
        except OSError:
            return False
        return True

    def _first_present(self, start: int, end: int) -> int | None:
        # A struct page_region, and a struct pm_scan_arg that asks for one page.
        found = array("Q", [0, 0, 0])
        masks = [0, _PAGE_IS_PRESENT, 0, _PAGE_IS_PRESENT]
        request = array("Q", [96, 0, start, end, 0, found.buffer_info()[0], 1, 1, *masks])
        return found[0] if fcntl.ioctl(self._file, _PAGEMAP_SCAN, request) else None

    def _skip_gaps(self, mapping: range) -> Iterator[list[range]]:
        position = mapping.start
        while position < mapping.stop and (start := self._first_present(position, mapping.stop)):
            yield self._runs_from(start, mapping)
            position = start + _PART_BYTES

    @cached_property
    def _anonymous_bytes(self) -> dict[int, int]:
        """By the start of each mapping."""
        with open(f"{self._folder}/smaps", errors="replace") as file:
            return {int(start, 16): 1024 * int(size) for start, size in _ANONYMOUS_SIZE.findall(file.read())}

    def _read_from_both_ends(self, mapping: range) -> Iterator[list[range]]:
        """An allocator fills its reservation from one end, and the kernel joins neighbours to either end.

        It stops in a long gap, once it has found as much as the kernel counts.
        """
        starts, missing = mapping[::_PART_BYTES], self._anonymous_bytes.get(mapping.start, len(mapping))
        empty_parts = 0
        for number in range(len(starts)):
            runs = self._runs_from(starts[~(number // 2) if number % 2 else number // 2], mapping)
            yield runs
            missing -= sum(map(len, runs))
            empty_parts = 0 if runs else empty_parts + 1
            if missing <= 0 and empty_parts >= _EMPTY_PARTS_TO_STOP:
                return
