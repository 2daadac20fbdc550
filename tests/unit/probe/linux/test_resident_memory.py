"""Pages that are away, because the kernel is migrating them or has swapped them out."""

import ctypes
import mmap
import os
from contextlib import closing

import pytest

from fleetprof_workers.probe.linux import process_memory
from fleetprof_workers.probe.linux.page_map import PRESENT, SWAPPED, PageMap
from fleetprof_workers.probe.linux.resident_memory import ResidentMemory

PAGE = mmap.PAGESIZE


@pytest.fixture
def pages_away(monkeypatch):
    """Four pages of our own, which the page map shows as swapped for so many looks. Tests have no swap."""
    mapped = mmap.mmap(-1, 4 * PAGE, mmap.MAP_PRIVATE)
    mapped.write(b"x" * 4 * PAGE)
    start, real_flags = ctypes.addressof(ctypes.c_char.from_buffer(mapped)), PageMap.flags

    def send_away(looks):
        def flags(self, address, pages):
            nonlocal looks
            found = bytearray(real_flags(self, address, pages))
            first = start // PAGE - address // PAGE
            ours = range(max(first, 0), min(first + 4, len(found)))
            looks -= bool(ours)
            for index in ours if looks >= 0 else ():
                found[index] ^= PRESENT | SWAPPED
            return bytes(found)

        monkeypatch.setattr(PageMap, "flags", flags)
        return start

    yield send_away
    mapped.close()


def has(spans, address):
    return any(start <= address < end for start, end in spans)


def test_a_page_that_comes_back_is_resident(pages_away):
    start = pages_away(looks=2)
    with closing(ResidentMemory(os.getpid())) as memory:
        assert has(memory.anonymous, start) and not has(memory.swapped, start)


def test_a_few_pages_in_swap_are_read_and_the_rest_are_reported(pages_away, monkeypatch):
    monkeypatch.setattr(process_memory, "_MAX_FAULTED_PAGES", 3)
    start = pages_away(looks=1000)
    with closing(ResidentMemory(os.getpid())) as memory:
        assert has(memory.swapped, start) and not has(memory.anonymous, start)
        assert (memory.read(start, 3 * PAGE), memory.has_refused_reads) == (b"x" * 3 * PAGE, False)
        assert (memory.read(start + 3 * PAGE, 2), memory.has_refused_reads) == (bytes(2), True)


@pytest.mark.long
def test_no_page_is_missed_while_the_kernel_migrates_them(processes):
    if not (pid := int(processes.target("heap_states", "migrating").ready)):
        pytest.skip("this kernel can't make huge pages on request")
    sizes = []
    for _ in range(500):
        with closing(ResidentMemory(pid)) as memory:
            sizes.append(sum(end - start for start, end in memory.anonymous + memory.swapped))
    assert min(sizes) > max(sizes) - 2**18
