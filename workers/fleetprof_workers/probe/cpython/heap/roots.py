"""Where paths start: the modules, and the frames of threads and greenlets."""

import struct
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress

import numpy as np

from fleetprof_workers.probe.cpython.code import Code, Read
from fleetprof_workers.probe.cpython.heap import names
from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.frames import label_in, stack_size, variables_of
from fleetprof_workers.probe.cpython.heap.labels import Label, Mode
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.runtime import Runtime, ThreadState
from fleetprof_workers.probe.cpython.stacks import MAX_DEPTH, PAGE, StackCopy, StackReader
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.greenlets import Greenlets
from fleetprof_workers.probe.cpython.tasks.model import MappedLibraries, NotShown

# Labels, by the address of their object.
Roots = dict[int, int]

_ATTEMPTS = 8
_MAX_ROOTS = 2**20
_GREENLETS_PER_READ = 512
_MAX_FRAMES = 2**21
# The globals that list threads and tasks while they run, by module. Weak ones are known by their types.
_REGISTRIES = {
    "threading": ("_active", "_limbo"),
    "asyncio.tasks": ("_current_tasks", "_eager_tasks"),
}


def modules(heap: Heap, runtime: Runtime) -> Roots:
    """In the order in which their imports ended, so a module comes before those that import from it."""
    for _ in range(_ATTEMPTS):
        with suppress(BadRead):
            if found := _module_labels(heap, runtime):
                ordered = sorted(found.items(), key=lambda item: item[1].text == "__main__")
                return {module: heap.labels.number(label) for module, label in ordered}
    raise BadRead("it has no modules")


def _module_labels(heap: Heap, runtime: Runtime) -> dict[int, Label]:
    objects, found = heap.objects, dict[int, Label]()
    for interpreter in runtime.interpreters():
        for key, module in objects.dict_items(objects.word(interpreter + heap.layout.interpreter_modules)):
            own_name = file = ""
            with suppress(BadRead):
                own_name, file = names.name_and_file(objects, objects.attributes(module))
            if name := names.dotted_name(objects, key) or own_name:
                found.setdefault(module, Label(name, file=file))
    return found


def namespaces(heap: Heap, modules: Roots, running: set[int]) -> Roots:
    """So that a global keeps its name when the read of its module, or of `sys.modules`, is missed.

    `running` are the globals of frames. A function's count only if their module is listed and can't be read,
    because a module that was unloaded is kept alive by whatever holds its functions.
    """
    _, is_read = ObjectBatch.read(heap, np.fromiter(modules, np.uint64).astype(np.int64))
    missed = {heap.labels.table[label].text for label in compress(modules.values(), ~is_read)}
    found = {}
    for address in sorted(running | heap.namespaces if missed else running):
        with suppress(BadRead):
            name, file = names.name_and_file(heap.objects, heap.objects.dict_items(address))
            if name and (address in running or name in missed):
                found[address] = heap.labels.number(Label(name, Mode.GLOBALS, file=file))
    return found


def registries(heap: Heap, modules: Roots) -> list[int]:
    found = []
    for module, label in modules.items():
        for name in _REGISTRIES.get(heap.labels.table[label].text, ()):
            with suppress(BadRead):
                found.append(heap.objects.attribute(module, name) or 0)
    return [address for address in found if address < 2**63]


class FrameRoots:
    """What some stacks refer to. An object is named after the outermost frame that has it."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.variables: Roots = {}
        # On a frame's value stack, such as a list that is being built. Some are stale, so they count last.
        self.temporaries: Roots = {}
        self.namespaces: set[int] = set()
        self._depths: dict[int, int] = {}
        self.unread_stacks = 0
        self._shapes: dict[Code, tuple[int, list[int], int, int]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.variables) + len(self.temporaries) >= _MAX_ROOTS

    def add_frame(self, frame: int, code: Code, read_frame: Read) -> None:
        layout = self._heap.layout
        globals_label, variables, temporary, words = self._shapes.get(code) or self._shape(code)
        namespace = word_in(read_frame(frame + layout.frame_globals, 8), 0)
        self.namespaces.add(namespace)
        self.variables.setdefault(namespace, globals_label)
        (top,) = struct.unpack_from(layout.top_format, read_frame(frame + layout.frame_top, 8))
        start, used = frame + layout.frame_locals, layout.slots_in_use(frame, top, len(variables))
        end, slots = start + 8 * (used if len(variables) <= used < words else words), array("Q")
        for address in range(start, end, PAGE):
            slots.frombytes(read_frame(address, min(end - address, PAGE)))
        # From 3.14 on, the lowest bit of a frame's reference is a tag.
        for slot, label in zip(slots, variables, strict=False):
            self.variables.setdefault(slot & ~1, label)
        # Stale slots lie above those in use, and their addresses get reused. So the lowest slot wins.
        for depth, slot in enumerate(slots[len(variables) :]):
            if depth < self._depths.get(slot & ~1, PAGE):
                self.temporaries[slot & ~1], self._depths[slot & ~1] = temporary, depth
        if layout.has_heap_frames:
            self.temporaries.setdefault(frame, temporary)

    def _shape(self, code: Code) -> tuple[int, list[int], int, int]:
        number, variables = self._heap.labels.number, variables_of(self._heap, code)
        shape = self._shapes[code] = (
            # Code that `exec` or `runpy` runs has globals that belong to no module.
            number(label_in(self._heap, code, "<globals>", Mode.ATTRIBUTES)),
            variables,
            number(label_in(self._heap, code, "<locals>.")),
            len(variables) + stack_size(self._heap, code),
        )
        return shape


def threads(heap: Heap, runtime: Runtime, pace: Callable[[], None]) -> FrameRoots:
    """No thread is stopped, so a stack that changes meanwhile is read again."""
    reader, found = StackReader(heap.objects), FrameRoots(heap)
    for _ in range(_ATTEMPTS):
        with suppress(BadRead):
            states = runtime.thread_states()
            break
    else:
        states, found.unread_stacks = [], 1
    for state in states:
        for _ in range(0 if found.is_full else _ATTEMPTS):
            with suppress(BadRead):
                _add_thread(heap, reader, state, found, pace)
                break
        else:
            found.unread_stacks += 1
    return found


def _add_thread(
    heap: Heap, reader: StackReader, state: ThreadState, found: FrameRoots, pace: Callable[[], None]
) -> None:
    # A very deep stack takes several copies. Only their tops are kept, to be read again from the outermost.
    copy, tops = reader.copy(state), list[int]()
    while copy.is_too_deep and (len(tops) + 1) * MAX_DEPTH < _MAX_FRAMES:
        tops.append(copy.top)
        copy = reader.copy_from(copy.rest)
        pace()
    is_cut = copy.is_too_deep
    _add_frames(reader, copy, found)
    for top in reversed(tops):
        pace()
        _add_frames(reader, reader.copy_from(top), found)
    found.unread_stacks += is_cut
    # The thread's context variables are just before their version.
    context = heap.objects.word(state.address + heap.layout.thread_context_version - 8)
    found.variables.setdefault(context, heap.labels.named("<context>"))


def _add_frames(reader: StackReader, copy: StackCopy, found: FrameRoots) -> None:
    if (decoded := reader.decode([copy])[0]) is None:
        raise BadRead("the stack changed while it was read")
    # A thread's object is named after its own `run`, and not after the frames that start every thread.
    decoded.sort(key=lambda each: not each[1].file.endswith("/threading.py"))
    for frame, code, _ in reversed(decoded):
        found.add_frame(frame, code, copy.read)


def greenlets(
    heap: Heap, runtime: Runtime, libraries: MappedLibraries, addresses: list[int], pace: Callable[[], None]
) -> FrameRoots:
    """Those at `addresses` that are suspended. One that is running has its frames on its thread's stack."""
    objects, found = heap.objects, FrameRoots(heap)
    if not addresses:
        return found
    try:
        # greenlet supports only the main interpreter.
        module = next((runtime.module(main, "greenlet") for main in runtime.interpreters()), None)
        reader = Greenlets(objects, libraries, module or 0)
    except (BadRead, NotShown):
        found.unread_stacks = len(addresses)
        return found
    frames, read_frame = FrameReader(objects, max_calls=_MAX_FRAMES), partial(read, objects.memory)
    for first in range(0, len(addresses), _GREENLETS_PER_READ):
        try:
            tasks = reader.read(frames, addresses[first : first + _GREENLETS_PER_READ])
        except NotShown:
            found.unread_stacks += len(addresses) - first
            break
        for task in tasks:
            try:
                if task.has_changed or found.is_full:
                    raise BadRead("its stack is left out")
                for frame, step in zip(task.frames, task.steps, strict=True):
                    found.add_frame(frame, step.code, read_frame)
            except BadRead:
                found.unread_stacks += 1
        pace()
    return found
