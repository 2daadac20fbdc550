"""Finds greenlets. Nothing lists them, so the heap is searched for the vtables of their C++ objects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fleetprof_workers.probe.cpython.memory import BadRead, aligned_offsets, word_of_each
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import MAX_TASKS, MappedLibraries, NotShown, Task

MAX_SEARCH_BYTES = 4 * 2**30
_LIBRARY = re.compile(r"/_greenlet\.[^/]*so")
_VTABLES = ("_ZTVN8greenlet12UserGreenletE", "_ZTVN8greenlet12MainGreenletE")
# An object points past the first two entries of its vtable.
_VTABLE_HEADER = 16
# Older versions are written in C.
_OLDEST, _NEWEST = (2, 0), (3, 5)
# On Python 3.12, older versions cut the link from a suspended greenlet's top frame to its callers.
_OLDEST_ON_3_12 = (3, 0, 3)
# Before its top frame, `greenlet::Greenlet` has its vtable, an exception state and nine other words.
_BYTES_BEFORE_TOP_FRAME = 80
_STACK_COPY_BEFORE_TOP_FRAME = 32
# From this version on, one more word points to its Python object. Before, that came after all other fields.
_OWNER_COMES_FIRST = (3, 1, 1)
_MAX_BODY_BYTES = 256
_BODIES_PROBED = 64
# How far from the expected place a top frame shows that the layout has changed.
_NEARBY = range(-24, 32, 8)
_ALIGNMENT = 16
_READ_BYTES = 2**18
# Python's allocator keeps objects of one size together, in aligned pools of up to this size.
_POOL_BYTES, _PAGE_BYTES = 2**14, 2**12


class Greenlets:
    def __init__(self, objects: Objects, space: MappedLibraries, module: int) -> None:
        self._objects, self._space = objects, space
        version = objects.text(objects.attribute(module, "__version__") or 0, 32).value
        numbers, layout = tuple(map(int, re.findall(r"[0-9]+", version)[:3])), objects.layout
        if not _OLDEST <= numbers[:2] <= _NEWEST:
            raise NotShown(
                f"it has greenlet {version}, and only {_OLDEST[0]}.{_OLDEST[1]} to "
                f"{_NEWEST[0]}.{_NEWEST[1]} can be read"
            )
        if layout.minor >= 12 and numbers < _OLDEST_ON_3_12:
            raise NotShown(f"it has greenlet {version}, and on this Python only 3.0.3 or later can be read")
        self._misfit = f"its greenlets are not laid out as those of greenlet {version} should be"
        self._top_frame = _BYTES_BEFORE_TOP_FRAME + layout.exception_state_bytes
        self._owner_offsets: Sequence[int] = range(self._top_frame + 8, _MAX_BODY_BYTES, 8)
        if numbers >= _OWNER_COMES_FIRST:
            self._top_frame, self._owner_offsets = self._top_frame + 8, [8]
        self._has_seen_a_frame = False
        space.refresh()
        vtables = [space.variable_address(_LIBRARY, name) for name in _VTABLES]
        self._vtables = [(address + _VTABLE_HEADER).to_bytes(8, "little") for address in vtables if address]
        if len(self._vtables) < len(_VTABLES):
            raise NotShown("its greenlet library was built without the symbols that identify a greenlet")
        # Whether the last search stopped at MAX_SEARCH_BYTES.
        self.is_cut = False
        # The starts of the pools in which greenlets have been found.
        self._inhabited: set[int] = set()
        # A PyGreenlet has its weak references, its dict, and then the C++ object.
        self._dict, self._body = layout.object_head + 8, layout.object_head + 16

    def addresses(self, *, is_repeat: bool) -> list[int]:
        """At most one more than MAX_TASKS.

        A search of the whole heap misses those that begin meanwhile. A repeat is quick, since it looks only
        where greenlets have been, and the allocator puts new ones there.
        """
        bodies: list[int] = []
        for start, size in self._inhabited_pages() if is_repeat else self._heap():
            data = self._objects.memory.gather((start, size)) or b""
            found = [at for vtable in self._vtables for at in aligned_offsets(vtable, data, _ALIGNMENT)]
            bodies += [start + offset for offset in found]
            self._inhabited.update((start + offset) & -_POOL_BYTES for offset in found)
            if len(bodies) > 2 * MAX_TASKS:
                break
        if not bodies:
            return []
        # The link back from an owner confirms its offset. Fields before it point into the C stack, where
        # that link can seem to be too. So the offset with most links wins, and of equals the last.
        sample = bodies[:: 1 + len(bodies) // _BODIES_PROBED]
        links, offset = max((len(self._owners(sample, offset)), offset) for offset in self._owner_offsets)
        if not links:
            raise NotShown(self._misfit)
        return self._owners(bodies, offset)[: MAX_TASKS + 1]

    def _owners(self, bodies: list[int], offset: int) -> list[int]:
        memory = self._objects.memory
        owners = word_of_each(memory, bodies, offset)
        pairs = zip(bodies, owners, word_of_each(memory, owners, self._body), strict=True)
        return [owner for body, owner, confirmed in pairs if confirmed == body]

    def _inhabited_pages(self) -> list[tuple[int, int]]:
        """A page at a time, because with another allocator a part of a pool may not be mapped."""
        return [
            (pool + at, _PAGE_BYTES) for pool in self._inhabited for at in range(0, _POOL_BYTES, _PAGE_BYTES)
        ]

    def _heap(self) -> Iterator[tuple[int, int]]:
        left, self.is_cut = MAX_SEARCH_BYTES, False
        for span in self._space.resident_heap():
            for start in span[::_READ_BYTES]:
                size = min(_READ_BYTES, span.stop - start)
                if (left := left - size) < 0:
                    self.is_cut = True
                    return
                yield start, size

    def read(self, frames: FrameReader, addresses: list[int]) -> list[Task]:
        """Those that are suspended. One that is running, not started or dead has no top frame.

        Raises NotShown if their layout is not the expected one.
        """
        memory, layout = self._objects.memory, self._objects.layout
        bodies = word_of_each(memory, addresses, self._body)
        tops = word_of_each(memory, bodies, self._top_frame)
        if not self._has_seen_a_frame:
            self._check_layout(frames, bodies)
        innermost_frames = (
            tops if layout.has_heap_frames else word_of_each(memory, tops, layout.frame_object_frame)
        )
        found = [
            (Task(address, "greenlet", body), top, innermost)
            for address, body, top, innermost in zip(addresses, bodies, tops, innermost_frames, strict=True)
            if innermost
        ]
        tasks = [task for task, _, _ in found]
        frames.read_calls(tasks, [innermost for _, _, innermost in found])
        for task, wait_id in zip(tasks, self.wait_ids(tasks), strict=True):
            task.wait_id = wait_id
        again = word_of_each(memory, [task.body for task in tasks], self._top_frame)
        for (task, top, _), now in zip(found, again, strict=True):
            task.has_changed |= now != top
        return tasks

    def wait_ids(self, tasks: list[Task]) -> list[int]:
        """As they are now. A greenlet's C stack is copied to a new block each time that it is suspended."""
        memory, bodies = self._objects.memory, [task.body for task in tasks]
        copies = word_of_each(memory, bodies, self._top_frame - _STACK_COPY_BEFORE_TOP_FRAME)
        tops = word_of_each(memory, bodies, self._top_frame)
        innermost = [task.frames[-1] if task.frames else 0 for task in tasks]
        instructions = word_of_each(memory, innermost, self._objects.layout.frame_instruction)
        return [top and hash((top, *rest)) for top, *rest in zip(tops, copies, instructions, strict=True)]

    def _check_layout(self, frames: FrameReader, bodies: Sequence[int]) -> None:
        """With a wrong offset, every greenlet could seem to have no frame, and none would be shown."""
        memory, layout = self._objects.memory, self._objects.layout

        def has_frame(offset: int) -> bool:
            types = word_of_each(memory, word_of_each(memory, bodies, offset), layout.object_type)
            return any(kind and frames.type_name(kind) == "frame" for kind in types)

        self._has_seen_a_frame = has_frame(self._top_frame)
        if not self._has_seen_a_frame and any(has_frame(self._top_frame + each) for each in _NEARBY if each):
            raise NotShown(self._misfit)

    def name_of(self, address: int) -> int:
        """gevent keeps a name in the greenlet's dict, once it has been given or asked for."""
        objects = self._objects
        with suppress(BadRead):
            return objects.find(objects.dict_items(objects.word(address + self._dict)), "name") or 0
        return 0
