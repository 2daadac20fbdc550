"""Reads of this process's own memory, which must leave it as it was."""

import ctypes
import mmap
import os
import tracemalloc
from contextlib import closing

import pytest

from fleetprof_workers.probe.linux.page_map import PRESENT, PageMap
from fleetprof_workers.probe.linux.process_memory import ProcessMemory

PAGE, TIB, MAP_NORESERVE = mmap.PAGESIZE, 2**40, 0x4000


def address_of(mapped):
    return ctypes.addressof(ctypes.c_char.from_buffer(mapped))


def present(memory, address, pages):
    return [bool(flags & PRESENT) for flags in memory.page_map.flags(address, pages)]


@pytest.fixture
def open_memory():
    opened = []
    yield lambda: opened.append(ProcessMemory(os.getpid())) or opened[-1]
    for memory in opened:
        memory.close()


def test_untouched_pages_read_as_zeros_and_stay_absent(open_memory):
    mapped = mmap.mmap(-1, 3 * PAGE, mmap.MAP_PRIVATE)
    mapped[PAGE : PAGE + 2] = b"hi"
    memory, address = open_memory(), address_of(mapped)

    assert memory.gather((address, 3 * PAGE)) == bytes(PAGE) + b"hi" + bytes(2 * PAGE - 2)
    assert memory.gather([number for _ in range(50) for number in (address + PAGE - 1, 3)]) == b"\0hi" * 50
    assert present(memory, address, 3) == [False, True, False]


def test_a_word_from_each_of_many_pages_does_not_keep_the_pages(open_memory):
    count = 2000
    mapped = mmap.mmap(-1, count * PAGE, mmap.MAP_PRIVATE)
    words = [number.to_bytes(8) for number in range(count)]
    mapped.write(b"".join(word.ljust(PAGE) for word in words))
    memory, address = open_memory(), address_of(mapped)
    regions = [number for page in range(count) for number in (address + page * PAGE, 8)]

    tracemalloc.start()
    try:
        assert memory.gather(regions) == b"".join(words)
        assert tracemalloc.get_traced_memory()[1] < count * PAGE / 4
    finally:
        tracemalloc.stop()


def test_an_absent_page_of_a_file_is_read_from_the_file(open_memory, tmp_path):
    (tmp_path / "data").write_bytes(bytes(2 * PAGE) + b"text".ljust(PAGE))
    with open(tmp_path / "data", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 2 * PAGE, mmap.MAP_PRIVATE, offset=PAGE)
    memory, address = open_memory(), address_of(mapped)

    assert memory.gather((address + PAGE, 4)) == b"text"
    (tmp_path / "data").unlink()
    assert memory.gather((address + PAGE, 4)) is None
    assert present(memory, address, 2) == [False, False]


def test_untouched_shared_memory_is_not_allocated(open_memory):
    mapped = mmap.mmap(-1, PAGE)
    memory, address = open_memory(), address_of(mapped)

    assert memory.gather((address, 8)) is None
    assert present(memory, address, 1) == [False]


@pytest.mark.parametrize("address", [0, 8, 2**47 + 8, 2**63, 2**64 - 4])
def test_an_address_that_is_not_mapped_is_no_error(open_memory, address):
    memory = open_memory()

    assert memory.gather((address, 8)) is None
    assert memory.is_current()


def test_a_process_that_has_exited_is_told_from_an_unmapped_address(processes):
    target = processes.target("sleeper")
    with closing(ProcessMemory(target.pid)) as memory:
        address = memory.mappings()[0].addresses.start
        assert memory.gather((address, 4)) == b"\x7fELF"
        processes.end(target)

        assert not memory.is_current()
        with pytest.raises(ProcessLookupError):
            memory.gather((address, 4))


@pytest.mark.parametrize("has_scan", [True, False], ids=["this kernel", "before Linux 6.7"])
def test_the_pages_of_a_huge_reservation_are_found_in_few_reads(has_scan):
    mapped = mmap.mmap(-1, TIB, mmap.MAP_PRIVATE | MAP_NORESERVE)
    touched = [0, 2**28, TIB - PAGE]
    for offset in touched:
        mapped[offset] = 1
    address, reads = address_of(mapped), []
    with closing(ProcessMemory(os.getpid())) as memory, closing(PageMap(os.getpid())) as page_map:
        if not has_scan:
            page_map._can_scan = False
        (span,) = [one.addresses for one in memory.mappings() if address in one.addresses]
        runs = list(page_map.anonymous_runs([span], lambda: reads.append(1)))

    assert all(any(address + offset in run.addresses for run in runs) for offset in touched)
    assert len(reads) < 100
