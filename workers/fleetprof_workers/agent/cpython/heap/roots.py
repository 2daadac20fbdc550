"""Where paths start: the modules, and the frames of threads and greenlets."""

import struct
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fleetprof_workers.agent.cpython.code import Code, Read
from fleetprof_workers.agent.cpython.heap import names
from fleetprof_workers.agent.cpython.heap.batch import Heap
from fleetprof_workers.agent.cpython.heap.frames import label_in, stack_size, variables_of
from fleetprof_workers.agent.cpython.heap.labels import Label, Mode
from fleetprof_workers.agent.cpython.memory import BadRead, read, word_in
from fleetprof_workers.agent.cpython.runtime import Runtime, ThreadState
from fleetprof_workers.agent.cpython.stacks import PAGE, StackReader
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.greenlets import Greenlets
from fleetprof_workers.agent.cpython.tasks.model import AddressSpace, NotShown

# Labels, by the address of their object.
Roots = dict[int, int]

_ATTEMPTS = 8
_MAX_ROOTS = 2**20
_GREENLETS_PER_READ = 512


def modules(heap: Heap, runtime: Runtime) -> Roots:
    """In the order in which their imports ended, so a module comes before those that import from it."""
    for _ in range(_ATTEMPTS):
        with suppress(BadRead):
            if found := _module_names(heap, runtime):
                ordered = sorted(found.items(), key=lambda item: item[1] == "__main__")
                return {module: heap.labels.number(Label(name, address=module)) for module, name in ordered}
    raise BadRead("it has no modules")


def _module_names(heap: Heap, runtime: Runtime) -> dict[int, str]:
    objects, found = heap.objects, dict[int, str]()
    for interpreter in runtime.interpreters():
        for key, module in objects.dict_items(objects.word(interpreter + heap.layout.interpreter_modules)):
            if name := names.dotted_name(objects, key):
                found.setdefault(module, name)
    return found


class FrameRoots:
    """What some stacks refer to. An object is named after the outermost frame that has it."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.variables: Roots = {}
        # On a frame's value stack, such as a list that is being built. Some are stale, so they count last.
        self.temporaries: Roots = {}
        self._depths: dict[int, int] = {}
        self.unread_stacks = 0
        self._shapes: dict[Code, tuple[int, list[int], int, int]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.variables) + len(self.temporaries) >= _MAX_ROOTS

    def add_frame(self, frame: int, code: Code, read_frame: Read) -> None:
        layout = self._heap.layout
        globals_label, variables, temporary, words = self._shapes.get(code) or self._shape(code)
        self.variables.setdefault(word_in(read_frame(frame + layout.frame_globals, 8), 0), globals_label)
        (top,) = struct.unpack_from(layout.top_format, read_frame(frame + layout.frame_top, 8))
        start, used = frame + layout.frame_locals, layout.slots_in_use(frame, top, len(variables))
        slots = array(
            "Q", read_frame(start, min(8 * (used if len(variables) <= used < words else words), PAGE))
        )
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


def threads(heap: Heap, runtime: Runtime) -> FrameRoots:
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
                _add_thread(heap, reader, state, found)
                break
        else:
            found.unread_stacks += 1
    return found


def _add_thread(heap: Heap, reader: StackReader, state: ThreadState, found: FrameRoots) -> None:
    copy = reader.copy(state)
    if (decoded := reader.decode([copy])[0]) is None:
        raise BadRead("the stack changed while it was read")
    for frame, code, _ in reversed(decoded):
        found.add_frame(frame, code, copy.read)
    # The thread's context variables are just before their version.
    context = heap.objects.word(state.address + heap.layout.thread_context_version - 8)
    found.variables.setdefault(context, heap.labels.named("<context>"))


def greenlets(
    heap: Heap, runtime: Runtime, libraries: AddressSpace, addresses: list[int], pace: Callable[[], None]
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
    frames, read_frame = FrameReader(objects), partial(read, objects.memory)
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
