"""Memory images of our targets on each Python, which tools/generate_images.py saves in tests/fixtures/images.

An image has only the bytes that the decoders read. The rest of its pages are zeros, and no others are mapped.
"""

import json
import lzma
from contextlib import suppress
from functools import cache
from pathlib import Path

from fleetprof_workers.probe.cpython.heap.census import take_census
from fleetprof_workers.probe.cpython.identify import find_runtime
from fleetprof_workers.probe.cpython.memory import BadRead, read_word
from fleetprof_workers.probe.cpython.stacks import PAGE, StackReader, stack_of
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.tasks.snapshot import take_snapshot
from fleetprof_workers.probe.cpython.values import locals_of
from support.censuses import Unlimited
from support.pythons import ALL

FOLDER = Path(__file__).parents[1] / "fixtures/images"
# It ends the names of the images from that processor.
ARM64 = "-arm64"
# One before 3.11, where thread ids come from the C library, and one after.
IMAGES = (*ALL, f"3.10{ARM64}", f"3.12{ARM64}")


class Image:
    """It serves as a process's `Memory`, `HeapMemory` and `AddressSpace`."""

    # So a census follows references, and searches no memory.
    anonymous = swapped = ()

    def __init__(self, saved):
        self.own_view, self.symbols, self.reads = saved["own_view"], saved["symbols"].get, 0
        self.writable = self.data_segments = saved["writable"]
        self.file_mappings = saved["file_mappings"]
        self.pages = {page: bytearray(PAGE) for span in saved["mapped"] for page in range(*span, PAGE)}
        # The words that the decoders act on.
        self.words = []
        for address, text in saved["bytes"]:
            data = bytes.fromhex(text)
            self.pages[address & -PAGE][address % PAGE : address % PAGE + len(data)] = data
            self.words += range(address & ~7, address + len(data), 8)

    def page(self, address):
        return self.pages.get(address)

    def _parts(self, address, size):
        """What is in each page, or only its length where that is not mapped."""
        self.reads += 1
        for start in range(address & -PAGE, address + size, PAGE):
            low, high = max(address - start, 0), min(address + size - start, PAGE)
            yield high - low if (page := self.page(start)) is None else page[low:high]

    def gather(self, regions):
        if not all(0 <= size <= 2**22 for size in regions[1::2]):
            return None
        parts = [
            part for region in zip(regions[::2], regions[1::2], strict=True) for part in self._parts(*region)
        ]
        return None if int in map(type, parts) else b"".join(parts)

    def prepare(self, regions):
        return lambda: self.gather(regions)

    def read(self, address, size):
        return b"".join(map(bytes, self._parts(address, size)))

    def refresh(self):
        pass

    def file_mapping_at(self, address):
        return next(
            (range(start, end) for start, end in self.file_mappings if start <= address < end), range(0)
        )

    def put(self, address, value):
        """Changes a word, and returns what it was."""
        old, at = read_word(self, address), address % PAGE
        self.pages[address - at][at : at + 8] = (value % 2**64).to_bytes(8, "little")
        return old


@cache
def saved_images(build):
    return json.loads(lzma.decompress((FOLDER / f"{build}.json.xz").read_bytes()))


def image_of(target, build):
    return Image(saved_images(build)[target])


def threads_in(memory, symbols):
    """By each thread's name: its id, its stack, outermost first, and its frames' addresses and locals."""
    runtime = find_runtime(memory, symbols)
    objects, reader, threads = runtime.objects, StackReader(runtime.objects), {}
    states = runtime.thread_states()
    runtime.is_gil_disabled()
    names = (
        runtime.thread_names(states[0].interpreter, {each.pthread_id for each in states}) if states else {}
    )
    for state in states:
        with suppress(BadRead):
            copy = reader.copy(state)
            if (decoded := reader.decode([copy])[0]) is not None:
                threads[names.get(state.pthread_id)] = {
                    "id": state.native_id,
                    "stack": stack_of(copy, decoded),
                    "addresses": copy.addresses,
                    "locals": {
                        code.name: locals_of(objects, copy.read, at, code) for at, code, _ in decoded[:3]
                    },
                }
    return threads


class NoThreads:
    def stacks(self, addresses=()):
        return []

    read_again = ids_of = stacks


def tasks_in(memory, symbols, space=None):
    reader = TaskReader(find_runtime(memory, symbols), space or memory)
    return take_snapshot(reader, NoThreads(), with_locals=True, pauses=[None])


def census_of(memory, symbols):
    return take_census(memory, memory, symbols, Unlimited())
