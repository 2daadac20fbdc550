"""Recognising a Python process by its executable and mapped libraries, never by its name."""

import os
import re
from contextlib import closing, suppress
from typing import NamedTuple

from fleetprof.common.python_files import EXECUTABLE, EXTENSION, LIBRARY
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.mappings import read_mappings

_FREE_THREADED = re.compile(r"/(?:lib)?python3\.\d+td?(?:\.so[\d.]*)?(?: \(deleted\))?$", re.MULTILINE)
_FIRST_FREE_THREADED = (3, 13)
_OTHER_IMPLEMENTATION = re.compile(r"/(?:lib)?(pypy|graalpy)[\d.]*(?:-c)?(?:\.so)?$", re.MULTILINE)


class Interpreter(NamedTuple):
    implementation: str
    # Major and minor, if the file names show it.
    version: tuple[int, int] | None

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version)) if self.version else ""


def recognise(pid: int) -> Interpreter | None:
    """None if the process isn't Python, has exited, or may not be inspected."""
    try:
        executable = os.path.basename(procfs.executable(pid)).removesuffix(" (deleted)")
        named = EXECUTABLE.fullmatch(executable)
        if named and named[2]:
            return Interpreter("cpython", (int(named[1]), int(named[2])))
        mapped = procfs.maps(pid)
    except OSError:
        return None
    if found := LIBRARY.search(mapped) or EXTENSION.search(mapped):
        return Interpreter("cpython", (int(found[1]), int(found[2])))
    if other := _OTHER_IMPLEMENTATION.search(f"/{executable}\n{mapped}"):
        return Interpreter(other[1], None)
    return Interpreter("cpython", None) if named else None


def is_free_threaded(pid: int) -> bool:
    """File names don't always show it: conda-forge's build is `python3.14`. Only such builds export this."""
    with suppress(OSError), closing(AddressSpace(procfs.live_thread(pid))) as space:
        if space.function_address(space.interpreter, "_Py_MergeZeroLocalRefcount"):
            return True
    with suppress(OSError):
        return bool(_FREE_THREADED.search(procfs.maps(pid)))
    return False


def build_suffix(pid: int, interpreter: Interpreter | None) -> str:
    """What follows the version where it is shown: the `t` of `3.14t`."""
    may_be = interpreter and (interpreter.version or _FIRST_FREE_THREADED) >= _FIRST_FREE_THREADED
    return "t" if may_be and is_free_threaded(pid) else ""


def python_descendants(pid: int) -> list[int]:
    return [child for child in procfs.descendants(pid) if recognise(child)]


def static_data(pid: int) -> list[range]:
    """The interpreter's own writable data, where the GIL lives. A program's own locks are elsewhere."""
    try:
        executable = procfs.executable(pid)
        mappings = read_mappings(procfs.live_thread(pid))
    except OSError:
        return []
    embedded = any(LIBRARY.search(mapping.path) for mapping in mappings)
    ranges: list[range] = []
    after_data = False
    for addresses, permissions, _, _, path in mappings:
        is_interpreter = bool(LIBRARY.search(path)) if embedded else path == executable
        if is_interpreter and "w" in permissions:
            ranges.append(addresses)
        elif after_data and not path and addresses.start == ranges[-1].stop:
            # The zero-filled rest of the data. The kernel may have joined a later mapping to its end.
            ranges.append(addresses[: 2**19])
        after_data = is_interpreter and "w" in permissions
    return ranges
