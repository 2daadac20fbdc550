"""Finds greenlets. Nothing lists them, so the heap is searched for the vtables of their C++ objects."""

import re
from collections.abc import Iterator
from contextlib import suppress

from fleetprof_workers.agent.cpython.memory import BadRead, word_of_each
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.model import MAX_TASKS, AddressSpace, NotShown, Task

MAX_SEARCH_BYTES = 4 * 2**30
_LIBRARY = re.compile(r"/_greenlet\.[^/]*so")
_VTABLES = ("_ZTVN8greenlet12UserGreenletE", "_ZTVN8greenlet12MainGreenletE")
# An object points past the first two entries of its vtable.
_VTABLE_HEADER = 16
# The versions in which `greenlet::Greenlet` has its Python object and its top frame at these offsets.
_OLDEST, _NEWEST = (3, 1), (3, 5)
_OWNER, _TOP_FRAME = 8, 104
_ALIGNMENT = 16
_READ_BYTES = 2**18


class Greenlets:
    def __init__(self, objects: Objects, space: AddressSpace, module: int) -> None:
        self._objects, self._space = objects, space
        version = objects.text(objects.attribute(module, "__version__") or 0, 32).value
        if not _OLDEST <= tuple(map(int, re.findall(r"[0-9]+", version)[:2])) <= _NEWEST:
            raise NotShown(
                f"it has greenlet {version}, and only {_OLDEST[0]}.{_OLDEST[1]} to "
                f"{_NEWEST[0]}.{_NEWEST[1]} can be read"
            )
        if objects.layout.has_heap_frames:
            raise NotShown("greenlets can be read only from Python 3.11 on")
        space.refresh()
        vtables = [space.variable_address(_LIBRARY, name) for name in _VTABLES]
        self._vtables = [(address + _VTABLE_HEADER).to_bytes(8, "little") for address in vtables if address]
        if len(self._vtables) < len(_VTABLES):
            raise NotShown("its greenlet library was built without the symbols that identify a greenlet")
        # Whether the last search stopped at MAX_SEARCH_BYTES.
        self.is_cut = False
        # A PyGreenlet has its weak references, its dict, and then the C++ object.
        self._dict, self._body = objects.layout.object_head + 8, objects.layout.object_head + 16

    def addresses(self) -> list[int]:
        """At most one more than MAX_TASKS."""
        memory, bodies = self._objects.memory, list[int]()
        for start, data in self._heap():
            bodies += [start + offset for vtable in self._vtables for offset in _objects_with(vtable, data)]
            if len(bodies) > 2 * MAX_TASKS:
                break
        owners = word_of_each(memory, bodies, _OWNER)
        pairs = zip(bodies, owners, word_of_each(memory, owners, self._body), strict=True)
        return [owner for body, owner, confirmed in pairs if confirmed == body][: MAX_TASKS + 1]

    def _heap(self) -> Iterator[tuple[int, bytes]]:
        left, self.is_cut = MAX_SEARCH_BYTES, False
        for span in self._space.resident_heap():
            for start in span[::_READ_BYTES]:
                size = min(_READ_BYTES, span.stop - start)
                if (left := left - size) < 0:
                    self.is_cut = True
                    return
                yield start, self._objects.memory.gather((start, size)) or b""

    def read(self, frames: FrameReader, addresses: list[int]) -> list[Task]:
        """Those that are suspended. One that is running, not started or dead has no top frame."""
        memory, layout = self._objects.memory, self._objects.layout
        bodies = word_of_each(memory, addresses, self._body)
        tops = word_of_each(memory, bodies, _TOP_FRAME)
        found = [
            (Task(address, "greenlet", body), top, innermost)
            for address, body, top, innermost in zip(
                addresses, bodies, tops, word_of_each(memory, tops, layout.frame_object_frame), strict=True
            )
            if innermost
        ]
        tasks = [task for task, _, _ in found]
        frames.read_calls(tasks, [innermost for _, _, innermost in found])
        again = word_of_each(memory, [task.body for task in tasks], _TOP_FRAME)
        for (task, top, _), now in zip(found, again, strict=True):
            task.has_changed |= now != top
        return tasks

    def name_of(self, address: int) -> int:
        """gevent keeps a name in the greenlet's dict, once it has been given or asked for."""
        objects = self._objects
        with suppress(BadRead):
            return objects.find(objects.dict_items(objects.word(address + self._dict)), "name") or 0
        return 0


def _objects_with(vtable: bytes, data: bytes) -> Iterator[int]:
    """Objects are aligned, so it first looks at one byte in 16. That is several times quicker than `find`."""
    lane = next((index for index in (1, 0, 2) if vtable[index] not in (0, 255)), 3)
    column, index = data[lane::_ALIGNMENT], -1
    while (index := column.find(vtable[lane], index + 1)) >= 0:
        if data.startswith(vtable, index * _ALIGNMENT):
            yield index * _ALIGNMENT
