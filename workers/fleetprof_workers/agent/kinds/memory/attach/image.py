"""The target's address space, read through /proc."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from fleetprof_workers.agent.linux import elf

# Before glibc 2.34, dlopen and the thread functions had libraries of their own.
C_LIBRARY = re.compile(r"/lib(?:c|dl|pthread)(?:-[\d.]+)?\.so")
_LIBPYTHON = re.compile(r"/libpython\d\.\d")


class Mapping(NamedTuple):
    addresses: range
    executable: bool
    offset: int
    path: str


class Image:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        # It stays with this address space, so reads fail if the process runs another program or is replaced.
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        self.refresh()

    def refresh(self) -> None:
        self._mappings = []
        with open(f"/proc/{self.pid}/maps", errors="replace") as file:
            for line in file:
                span, permissions, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
                if path:
                    addresses = range(*(int(address, 16) for address in span.split("-")))
                    self._mappings.append(Mapping(addresses, "x" in permissions, int(offset, 16), path[0]))
        self.main_stack = next((one.addresses for one in self._mappings if one.path == "[stack]"), range(0))
        if any(_LIBPYTHON.search(mapping.path) for mapping in self._mappings):
            self.interpreter = _LIBPYTHON
        else:
            self.interpreter = re.compile(f"^{re.escape(os.readlink(f'/proc/{self.pid}/exe'))}$")

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def code_of(self, library: re.Pattern[str]) -> list[range]:
        return [one.addresses for one in self._mappings if one.executable and library.search(one.path)]

    def path_of_code(self, address: int) -> str | None:
        return next((one.path for one in self._mappings if one.executable and address in one.addresses), None)

    def function(self, library: re.Pattern[str], name: str) -> int | None:
        code = self.code_of(library)
        for mapping in self._mappings:
            if mapping.offset == 0 and library.search(mapping.path):
                with suppress(ValueError):
                    address = elf.function_address(self.read, mapping.addresses.start, name)
                    # A library can also be mapped as plain data, as symbolizers do.
                    if address and any(address in addresses for addresses in code):
                        return address
        return None

    def close(self) -> None:
        os.close(self._memory)
