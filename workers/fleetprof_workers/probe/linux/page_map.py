"""Which pages of a process are in memory, from /proc/PID/pagemap. Asking changes nothing."""

import fcntl
import os
import re
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from fleetprof_workers.probe.linux.procfs import PAGE_BYTES

# In the top byte of a page's entry. A device's memory is never shown as present.
# SWAPPED is also set for a guard page, and for a page that the kernel is migrating: to compact memory, to
# split a huge page, or to another NUMA node. Without CAP_SYS_ADMIN, only a later look can tell which.
PRESENT, SWAPPED, _FILE_PAGE, _GUARD = 0x80, 0x40, 0x20, 0x04
_IN_MEMORY, _AWAY = 1, 2
_STATES = bytes(
    {PRESENT: _IN_MEMORY, SWAPPED: _AWAY}.get(flags & (PRESENT | SWAPPED | _FILE_PAGE | _GUARD), 0)
    for flags in range(256)
)
_RUN = re.compile(b"\1+|\2+")
# The pauses before each new look at pages that are away, and the most that one listing waits in all.
_PAUSE_SECONDS = (0.0005, 0.002, 0.008, 0.032)
_MAX_WAIT_SECONDS = 0.25
_PART_BYTES = 2**26
_Item = TypeVar("_Item")
# Listing a mapping's pages takes about 7 ms for each GiB, used or not. Some allocators reserve terabytes.
_SPARSE_BYTES = 2**31
_EMPTY_PARTS_TO_STOP = 32
# The ioctl of Linux 6.7 and later, and its categories of pages that are present or swapped.
_PAGEMAP_SCAN, _PAGE_EXISTS = 0xC0606610, 8 | 16
_ANONYMOUS_SIZES = re.compile(
    r"^([0-9a-f]+)-.*?^Anonymous: +(\d+) kB.*?^Swap: +(\d+) kB", re.MULTILINE | re.DOTALL
)


class PageRun(NamedTuple):
    addresses: range
    # False for pages in swap.
    is_resident: bool


def from_both_ends(items: Sequence[_Item]) -> Iterator[_Item]:
    """The first, the last, the second, the second to last, and so on."""
    return islice(chain.from_iterable(zip(items, reversed(items), strict=True)), len(items))


class PageMap:
    def __init__(self, thread_id: int) -> None:
        self._folder = f"/proc/{thread_id}"
        self._file = os.open(f"{self._folder}/pagemap", os.O_RDONLY)
        self._wait_left_seconds = _MAX_WAIT_SECONDS

    def close(self) -> None:
        os.close(self._file)

    def flags(self, address: int, pages: int) -> bytes:
        """One byte for each page. There are none past the last address, or once the process has exited."""
        return os.pread(self._file, 8 * pages, 8 * (address // PAGE_BYTES))[7::8]

    def anonymous_runs(
        self, mappings: Iterable[range], checkpoint: Callable[[], object] = lambda: None
    ) -> Iterator[PageRun]:
        """The anonymous pages that have content, in no order. Calls `checkpoint` between reads."""
        self._wait_left_seconds = _MAX_WAIT_SECONDS
        self.__dict__.pop("_anonymous_bytes", None)
        parts: Iterator[list[PageRun]]
        for mapping in mappings:
            if len(mapping) < _SPARSE_BYTES:
                parts = (self._runs_from(start, mapping) for start in mapping[::_PART_BYTES])
            else:
                parts = self._skip_gaps(mapping) if self._can_scan else self._read_from_both_ends(mapping)
            for runs in parts:
                checkpoint()
                yield from runs

    def _runs_from(self, start: int, mapping: range) -> list[PageRun]:
        states = self._settled_states(start, min(_PART_BYTES, mapping.stop - start) // PAGE_BYTES)
        return [
            PageRun(
                range(start + run.start() * PAGE_BYTES, start + run.end() * PAGE_BYTES),
                is_resident=states[run.start()] == _IN_MEMORY,
            )
            for run in _RUN.finditer(states)
        ]

    def _settled_states(self, start: int, pages: int) -> bytes:
        """A page that is being migrated comes back by itself, so those that are away get another look."""
        states = self.flags(start, pages).translate(_STATES)
        for seconds in _PAUSE_SECONDS:
            if _AWAY not in states or self._wait_left_seconds <= 0:
                break
            time.sleep(seconds)
            self._wait_left_seconds -= seconds
            later = self.flags(start, pages).translate(_STATES)
            states = bytes(now if was == _AWAY else was for was, now in zip(states, later, strict=False))
        return states

    @cached_property
    def _can_scan(self) -> bool:
        try:
            self._first_page(0, PAGE_BYTES)
        except OSError:
            return False
        return True

    def _first_page(self, start: int, end: int) -> int | None:
        # A struct page_region, and a struct pm_scan_arg that asks for one page.
        found = array("Q", [0, 0, 0])
        masks = [0, 0, _PAGE_EXISTS, _PAGE_EXISTS]
        request = array("Q", [96, 0, start, end, 0, found.buffer_info()[0], 1, 1, *masks])
        return found[0] if fcntl.ioctl(self._file, _PAGEMAP_SCAN, request) else None

    def _skip_gaps(self, mapping: range) -> Iterator[list[PageRun]]:
        position = mapping.start
        while position < mapping.stop and (start := self._first_page(position, mapping.stop)):
            yield self._runs_from(start, mapping)
            position = start + _PART_BYTES

    @cached_property
    def _anonymous_bytes(self) -> dict[int, int]:
        """In memory and in swap, by the start of each mapping."""
        with open(f"{self._folder}/smaps", errors="replace") as file:
            sizes = _ANONYMOUS_SIZES.findall(file.read())
        return {int(start, 16): 1024 * (int(resident) + int(swapped)) for start, resident, swapped in sizes}

    def _read_from_both_ends(self, mapping: range) -> Iterator[list[PageRun]]:
        """An allocator fills its reservation from one end, and the kernel joins neighbours to either end.

        It stops in a long gap, once it has found as much as the kernel counts.
        """
        starts, missing = mapping[::_PART_BYTES], self._anonymous_bytes.get(mapping.start, len(mapping))
        empty_parts = 0
        for start in from_both_ends(starts):
            runs = self._runs_from(start, mapping)
            yield runs
            missing -= sum(len(run.addresses) for run in runs)
            empty_parts = 0 if runs else empty_parts + 1
            if missing <= 0 and empty_parts >= _EMPTY_PARTS_TO_STOP:
                return
