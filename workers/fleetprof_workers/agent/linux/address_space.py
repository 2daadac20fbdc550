"""A live process's memory, mappings and exported symbols. Reading them neither pauses nor wakes it.

The attach program imports this module, so it uses only the standard library.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from mmap import PAGESIZE
from typing import NamedTuple

from fleetprof_workers.agent.linux import elf

_LIBPYTHON = re.compile(r"/libpython\d\.\d")
# A hostile process could map thousands of files with a matching name.
_MAX_FILES_SEARCHED = 16
# The top bit of a page's entry in pagemap.
_PRESENT = re.compile(rb"[\x80-\xff]+")
_PART_BYTES = 2**26
# Some allocators reserve terabytes.
_MAX_PARTS = 2**15


class Mapping(NamedTuple):
    addresses: range
    executable: bool
    offset: int
    path: str


class AddressSpace:
    """Each `library` argument is a pattern for the paths of mapped files, such as `self.interpreter`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        # The descriptor is tied to this address space, so reads fail after an exec or when the pid is reused.
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            self.refresh()
        except OSError:
            self.close()
            raise

    def refresh(self) -> None:
        """Reads the list of mappings again."""
        self._mappings = []
        self._heap: list[range] = []
        self._files: dict[re.Pattern[str], list[elf.LoadedFile]] = {}
        with open(f"/proc/{self.pid}/maps", errors="replace") as file:
            for line in file:
                span, permissions, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
                addresses = range(*(int(address, 16) for address in span.split("-")))
                if permissions == "rw-p" and (not path or path[0].startswith(("[heap]", "[anon:"))):
                    self._heap.append(addresses)
                if path:
                    self._mappings.append(Mapping(addresses, "x" in permissions, int(offset, 16), path[0]))
        self.main_stack = next((one.addresses for one in self._mappings if one.path == "[stack]"), range(0))
        self._program = re.compile(f"^{re.escape(os.readlink(f'/proc/{self.pid}/exe'))}$")
        has_libpython = any(_LIBPYTHON.search(mapping.path) for mapping in self._mappings)
        self.interpreter = _LIBPYTHON if has_libpython else self._program

    def read(self, address: int, size: int) -> bytes:
        """Returns fewer bytes, or none, where the memory is not mapped."""
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def code_ranges(self, library: re.Pattern[str]) -> list[range]:
        return [one.addresses for one in self._mappings if one.executable and library.search(one.path)]

    def file_mapping_at(self, address: int) -> range:
        return next((one.addresses for one in self._mappings if address in one.addresses), range(0))

    def resident_heap(self) -> Iterator[range]:
        """The private anonymous pages that are in memory. Reading others would fault them in."""
        self.refresh()
        with open(f"/proc/{self.pid}/pagemap", "rb", buffering=0) as pagemap:
            parts = (
                each[at : at + _PART_BYTES] for each in self._heap for at in range(0, len(each), _PART_BYTES)
            )
            for part in islice(parts, _MAX_PARTS):
                entries = os.pread(pagemap.fileno(), len(part) // PAGESIZE * 8, part.start // PAGESIZE * 8)
                for run in _PRESENT.finditer(entries[7::8]):
                    yield part[run.start() * PAGESIZE : run.end() * PAGESIZE]

    def path_of_code(self, address: int) -> str | None:
        return next((one.path for one in self._mappings if one.executable and address in one.addresses), None)

    def function_address(self, library: re.Pattern[str], name: str) -> int | None:
        address = self._find_symbol(library, name, elf.STT_FUNC)
        return address if address and library.search(self.path_of_code(address) or "") else None

    def variable_address(self, library: re.Pattern[str], name: str) -> int | None:
        # The linker may give the program its own copy of a library's variable. Then only the copy is used.
        copy = self._find_symbol(self._program, name, elf.STT_OBJECT)
        return copy or self._find_symbol(library, name, elf.STT_OBJECT)

    def _find_symbol(self, library: re.Pattern[str], name: str, symbol_type: int) -> int | None:
        if library not in self._files:
            self._files[library] = list(self._loaded_files(library))
        for file in self._files[library]:
            with suppress(ValueError):
                if address := file.symbol_address(name, symbol_type):
                    return address
        return None

    def _loaded_files(self, library: re.Pattern[str]) -> Iterator[elf.LoadedFile]:
        headers = (one for one in self._mappings if one.offset == 0 and library.search(one.path))
        for mapping in islice(headers, _MAX_FILES_SEARCHED):
            with suppress(ValueError):
                file = elf.LoadedFile(self.read, mapping.addresses.start)
                # A library can also be mapped as plain data, as symbolizers do. Such a copy has no code.
                if self.path_of_code(file.code_address) == mapping.path:
                    yield file

    def close(self) -> None:
        os.close(self._memory)
