"""Gives memray's frames their qualified names, as other profiles have them. memray has only `add`."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from fleetprof.common.source_paths import is_native
from fleetprof.profile.samples import StackFrame
from fleetprof_workers.probe.cpython.functions import Definition, loaded_functions
from fleetprof_workers.probe.cpython.identify import find_runtime
from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.kinds.memory.definitions import definitions_in
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.page_map import from_both_ends
from fleetprof_workers.probe.process.sources import LoadedSources, Source
from fleetprof_workers.probe.process.target import TargetProcess

# For the source files, and again for the search of the memory.
_MAX_SECONDS = 5.0
_READ_BYTES = 2**20


class ClassNames:
    """Make it when the capture starts, because the process may have exited by the end."""

    def __init__(self, target: TargetProcess) -> None:
        self._target, self._sources = target, LoadedSources(target)

    def qualify(self, frames: Sequence[StackFrame]) -> list[StackFrame]:
        """Runs off the event loop. A name stays bare if neither the source nor the process tells more."""
        files = {frame.file for frame in frames if frame.function != "<module>" and _has_python(frame.file)}
        sources = self._sources.read(files, _MAX_SECONDS)
        known = {file: definitions_in("\n".join(s.lines)) for file, s in sources if isinstance(s, Source)}
        if missing := files - known.keys():
            known |= self._from_memory(missing)
        return [frame._replace(function=qualified_name(frame, known.get(frame.file, ()))) for frame in frames]

    def _from_memory(self, files: Collection[str]) -> dict[str, list[Definition]]:
        found = defaultdict(list)
        with suppress(OSError, BadRead, UnknownInterpreter), closing(AddressSpace(self._target.pid)) as space:
            # The descriptors are now tied to one process. Check that it is still the target.
            if self._target.is_alive():
                symbols = partial(space.variable_address, space.interpreter)
                objects = find_runtime(space.memory, symbols).objects
                for file, definition in loaded_functions(objects, symbols, _chunks(space), files):
                    found[file].append(definition)
        return found


def _has_python(file: str) -> bool:
    """Frozen modules are left out: in some versions their code is not on the heap."""
    return bool(file) and not is_native(file) and not file.startswith(("<frozen ", "<unknown>"))


def _chunks(space: AddressSpace) -> Iterator[tuple[int, bytes]]:
    deadline = time.monotonic() + _MAX_SECONDS
    # Code is mostly loaded first. Linux places each new mapping below the last, and malloc's heap below all.
    spans = sorted(space.resident_heap(), key=lambda span: -span.start)
    starts = [(start, span) for span in spans for start in reversed(span[::_READ_BYTES])]
    for start, span in from_both_ends(starts):
        if time.monotonic() > deadline:
            return
        yield start, space.read(start, min(_READ_BYTES, span.stop - start))


def qualified_name(frame: StackFrame, definitions: Sequence[Definition]) -> str:
    name = frame.function
    is_anonymous = name.startswith("<") and name != "<module>"
    around = {
        each.qualified_name
        for each in definitions
        if frame.line in each.lines and (is_anonymous or each.qualified_name.rpartition(".")[2] == name)
    }
    innermost = max(around, key=len, default="")
    # Several pieces of code can have one file's name, such as `<string>`. Their functions then don't nest.
    if not around or not all(f"{innermost}.".startswith(f"{outer}.") for outer in around):
        return name
    return f"{innermost}.<locals>.{name}" if is_anonymous else innermost
