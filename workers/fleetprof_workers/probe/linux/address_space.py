"""A live process's memory, mappings and exported symbols. Reading them neither pauses nor wakes it.

The attach program imports this module, so it uses only the standard library.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from fleetprof_workers.probe.linux import elf, procfs
from fleetprof_workers.probe.linux.process_memory import ProcessMemory

_LIBPYTHON = re.compile(r"/libpython\d\.\d")
# A hostile process could map thousands of files with a matching name.
_MAX_FILES_SEARCHED = 16


class AddressSpace:
    """Each `library` argument is a pattern for the paths of mapped files, such as `self.interpreter`."""

    def __init__(self, pid: int) -> None:
        self.pid, self.memory = pid, ProcessMemory(pid)
        try:
            self.refresh()
        except OSError:
            self.close()
            raise

    def refresh(self) -> None:
        """Reads the list of mappings again."""
        mappings = self.memory.mappings()
        self._mappings = [one for one in mappings if one.path]
        self._heap = [
            one.addresses
            for one in mappings
            if one.permissions == "rw-p" and (not one.path or one.path.startswith(("[heap]", "[anon:")))
        ]
        self._files: dict[re.Pattern[str], list[elf.LoadedFile]] = {}
        self.main_stack = next((one.addresses for one in self._mappings if one.path == "[stack]"), range(0))
        self._program = re.compile(f"^{re.escape(procfs.executable(self.pid))}$")
        has_libpython = any(_LIBPYTHON.search(mapping.path) for mapping in self._mappings)
        self.interpreter = _LIBPYTHON if has_libpython else self._program

    def read(self, address: int, size: int) -> bytes:
        """Returns fewer bytes, or none, where the memory is not mapped, and after an exit or an exec."""
        try:
            return self.memory.read(address, size)
        except ProcessLookupError:
            return b""

    def code_ranges(self, library: re.Pattern[str]) -> list[range]:
        return [one.addresses for one in self._mappings if one.is_executable and library.search(one.path)]

    def file_mapping_at(self, address: int) -> range:
        return next((one.addresses for one in self._mappings if address in one.addresses), range(0))

    def resident_heap(self) -> Iterator[range]:
        """The private anonymous pages that are in memory."""
        self.refresh()
        return (run.addresses for run in self.memory.page_map.anonymous_runs(self._heap) if run.is_resident)

    def path_of_code(self, address: int) -> str | None:
        return next(
            (one.path for one in self._mappings if one.is_executable and address in one.addresses), None
        )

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
        self.memory.close()
