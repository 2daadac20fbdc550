"""Knows which code object was at an address when a stack was copied, though addresses are used again."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from fleetprof_workers.probe.cpython.code import Code
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.objects import Objects

_MAX_CODES = 50_000
# Code counts as lasting (long-lived) once it has passed this many checks, over this many seconds.
_CHECKS_TO_LAST = 5
_SECONDS_TO_LAST, _MAX_SECONDS_TO_LAST = 0.2, 5.0


@dataclass(slots=True)
class _Entry:
    code: Code
    loaded_at: float
    read_fingerprint: Callable[[], bytes | None]
    checks: int = 0


class CodeCache:
    """New code is checked in each copy, while the thread is still. Code that has lasted is checked later,
    for many copies at once, and a copy is given up if any of its code has been freed by then.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._entries: dict[int, _Entry] = {}
        # Copies refer to it, so it is replaced when code leaves it.
        self.lasting: dict[int, Code] = {}
        # The names and files of code that has been freed. A new copy at the same address would pass a late
        # check.
        self._transient: set[tuple[str, str]] = set()
        self._seconds_to_last = _SECONDS_TO_LAST

    def __len__(self) -> int:
        return len(self._entries) + len(self._transient)

    def clear(self) -> None:
        self._entries, self.lasting, self._transient = {}, {}, set()

    def current(self, addresses: Iterable[int]) -> dict[int, Code]:
        """The code that is at these addresses now. It leaves out those that hold none."""
        if len(self) > _MAX_CODES:
            self.clear()
        found, now = {}, time.monotonic()
        for address in addresses:
            entry = self._entries.get(address)
            if entry and entry.read_fingerprint() == entry.code.fingerprint:
                code = found[address] = entry.code
                entry.checks += 1
                if entry.checks >= _CHECKS_TO_LAST and self._has_lasted(code, now - entry.loaded_at):
                    self.lasting[address] = code
                continue
            if entry:
                self._forget(entry.code)
            with suppress(BadRead):
                code = found[address] = Code(self._objects, address)
                self._entries[address] = _Entry(code, now, self._objects.memory.prepare(code.regions))
        return found

    def _has_lasted(self, code: Code, seconds: float) -> bool:
        # Code that was compiled from a string is the kind that programs make and drop as they run.
        is_generated = code.file.startswith("<") and not code.file.startswith("<frozen ")
        wanted = _MAX_SECONDS_TO_LAST if is_generated else self._seconds_to_last
        return seconds >= wanted and (code.name, code.file) not in self._transient

    def freed(self, codes: set[Code]) -> set[Code]:
        """Returns those of these lasting code objects that have been freed after all."""
        if self.are_unchanged(list(codes)):
            return set()
        freed = {code for code in codes if not self.are_unchanged([code])}
        for code in freed:
            entry = self._entries.get(code.address)
            if entry and entry.code is code:
                self._forget(code)
                # A module's code is freed when its import ends, which says nothing of other code.
                if code.name != "<module>":
                    lifetime = time.monotonic() - entry.loaded_at
                    self._seconds_to_last = min(max(self._seconds_to_last, lifetime), _MAX_SECONDS_TO_LAST)
        self.lasting = {address: code for address, code in self.lasting.items() if code not in freed}
        return freed

    def _forget(self, code: Code) -> None:
        del self._entries[code.address]
        self._transient.add((code.name, code.file))

    def are_unchanged(self, codes: list[Code]) -> bool:
        regions = [number for code in codes for number in code.regions]
        return self._objects.memory.gather(regions) == b"".join([code.fingerprint for code in codes])
