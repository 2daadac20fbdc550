"""The frames of suspended coroutines and greenlets. They are read one depth at a time, for many at once."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from typing import Any

from fleetprof_workers.probe.cpython.code import Code
from fleetprof_workers.probe.cpython.code_cache import CodeCache
from fleetprof_workers.probe.cpython.memory import BadRead, read, read_each, word_in, word_of_each
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK, struct_of
from fleetprof_workers.probe.cpython.tasks import qualified_names
from fleetprof_workers.probe.cpython.tasks.model import SuspensionPoint, Task
from fleetprof_workers.probe.cpython.values import local_names

MAX_DEPTH = 2048
# A PyTryBlock is three ints, of which the last is the depth of the value stack. CO_MAXBLOCKS is 20.
_BLOCK_BYTES, _MAX_BLOCKS = 12, 20
# The first frame of several may have been freed since it was read.
_SAMPLE = 4
_BOUND_METHODS = ("method", "builtin_function_or_method")
_MAX_VARIABLES = 256
_GENERATORS = {"coroutine", "generator", "async_generator"}
# Awaitables whose first field is the generator that they drive.
_WRAPPERS = {"async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable"}


class _Record:
    """Fields of a C struct, read from many addresses at once."""

    def __init__(self, objects: Objects, fields: list[tuple[int, str]]) -> None:
        self._memory, self._start = objects.memory, min(fields)[0]
        self._struct, order = struct_of([(offset - self._start, code) for offset, code in fields])
        self._in_order = itemgetter(*order)

    def read(self, addresses: Sequence[int]) -> list[Any]:
        data = read_each(self._memory, [address + self._start for address in addresses], self._struct.size)
        return list(map(self._in_order, self._struct.iter_unpack(data)))


class FrameReader:
    """It trusts that no code object is freed while it is in use, so make one for each snapshot."""

    def __init__(self, objects: Objects, max_calls: int = MAX_DEPTH, codes: CodeCache | None = None) -> None:
        """With `codes`, what earlier snapshots learned of a code object is used again."""
        self._max_calls, self._codes = max_calls, CodeCache(objects) if codes is None else codes
        self.objects, layout = objects, objects.layout
        self._code_at, self._names_in = cache(self._checked_code), cache(partial(local_names, objects))
        # By a frame's code and instruction fields.
        self._steps: dict[tuple[int, int], SuspensionPoint] = {}
        self._calls: dict[tuple[int, int], SuspensionPoint] = {}
        # The steps of coroutines that have begun. Each awaits something, unless it is resuming or ending.
        self._awaits: set[SuspensionPoint] = set()
        self._depths: dict[SuspensionPoint, int] = {}
        self._names: dict[Code, str] = {}
        self._type_names: dict[int, str] = {}
        place = [(layout.frame_code, "Q"), (layout.frame_instruction, layout.instruction_format)]
        self._frames = _Record(objects, [*place, (layout.frame_previous, "Q")])
        place.append((layout.frame_top, layout.top_format))
        kind = (layout.object_type, "Q")
        if layout.generator_frame_object:
            self._generators = _Record(objects, [kind, (layout.generator_frame_object, "Q")])
            self._generator_frames = _Record(objects, [(layout.frame_state or 0, "b"), *place])
        else:
            inside = [(layout.generator_frame + offset, code) for offset, code in place]
            self._generators = _Record(objects, [kind, (layout.generator_state, "b"), *inside])

    def _checked_code(self, address: int) -> Code:
        if not (code := self._codes.current([address]).get(address)):
            raise BadRead(f"there is no code at {address:#x}")
        return code

    def type_name(self, type_address: int) -> str:
        """Empty if there is no type at that address."""
        if type_address not in self._type_names:
            try:
                self._type_names[type_address] = self.objects.type_at(type_address).name
            except BadRead:
                self._type_names[type_address] = ""
        return self._type_names[type_address]

    def type_names_of(self, addresses: Sequence[int]) -> list[str]:
        types = word_of_each(self.objects.memory, addresses, self.objects.layout.object_type)
        return list(map(self.type_name, types))

    def _step(self, frame: int, code_at: int, instruction: int, generator: int = 0) -> SuspensionPoint | None:
        """Without `generator`, the frame is in the middle of a call."""
        objects, steps = self.objects, self._steps if generator else self._calls
        try:
            code = self._code_at(code_at)
            position = code.position_of(objects, instruction, frame, partial(read, objects.memory))
            variables = code.local_count(objects)
        except BadRead:
            return None
        place = (self._function_name(code, frame, generator), code.file, code.line_of(position))
        step = steps[code_at, instruction] = SuspensionPoint(
            code, position, place, variables, is_in_call=not generator
        )
        return step

    def _function_name(self, code: Code, frame: int, generator: int) -> str:
        objects = self.objects
        if objects.layout.generator_name is None:
            return code.name
        if code not in self._names:
            if generator:
                self._names[code] = qualified_names.of_generator(objects, code, generator)
            else:
                self._names[code] = qualified_names.of_call(objects, code, frame)
        return self._names[code]

    def _read_generators(self, addresses: list[int]) -> tuple[list[Any], list[int]]:
        """Each one's type, state, code, instruction and top of stack; and the address of each one's frame."""
        layout, records = self.objects.layout, self._generators.read(addresses)
        if not layout.generator_frame_object:
            return records, [address + layout.generator_frame for address in addresses]
        # One that has ended has no frame.
        frames = [frame if self.type_name(kind) in _GENERATORS else 0 for kind, frame in records]
        found = iter(self._generator_frames.read(list(filter(None, frames))))
        ended = (layout.state_executing + 1, 0, 0, 0)
        pairs = zip(records, frames, strict=True)
        return [(kind, *(next(found) if frame else ended)) for (kind, _), frame in pairs], frames

    def read_coroutines(self, tasks: list[Task]) -> None:
        """Follows each task's chain of awaits. Sets its `steps` and `frames`, or `has_changed`."""
        memory = self.objects.memory
        for task in tasks:
            task.steps, task.frames, task.has_changed = [], [], False
        addresses, levels = [task.body for task in tasks], list[tuple[Any, ...]]()
        while tasks and len(levels) < MAX_DEPTH:
            records, frames = self._read_generators(addresses)
            slots = self._add_generators(tasks, addresses, records, frames)
            awaited = word_of_each(memory, slots, 0)
            levels.append((tasks, addresses, slots, records, frames, awaited))
            tasks = [task for task, address in zip(tasks, awaited, strict=True) if address]
            addresses = [address & POINTER_MASK for address in awaited if address]
        for tasks, addresses, slots, *first in levels:
            # Before 3.11 a frame is an object apart, and a freed one still points to what it awaited.
            again = [*self._read_generators(addresses), word_of_each(memory, slots, 0)]
            if again != first:
                for task, slot, *both in zip(tasks, slots, *first, *again, strict=True):
                    kind, kind_again = both[0][0], both[3][0]
                    # Any other object is smaller than a generator, so only its type counts.
                    is_link = slot or self.type_name(kind) in _GENERATORS
                    task.has_changed |= both[:3] != both[3:] if is_link else kind != kind_again

    def _add_generators(
        self, tasks: list[Task], addresses: list[int], records: list[Any], frames: list[int]
    ) -> list[int]:
        """Adds a frame to each task. Returns where each keeps the object that it awaits, or 0."""
        layout, steps, names, slots = self.objects.layout, self._steps, self._type_names, []
        created, executing = layout.state_created, layout.state_executing
        # Before 3.10, no state tells a coroutine that has begun from one that hasn't.
        has_heap_frames = layout.has_heap_frames
        # From 3.15 an index lies on top of it, for iterators that have no object.
        depth = 1 if layout.minor < 15 else 2
        for task, address, frame, (kind, state, code, instruction, top) in zip(
            tasks, addresses, frames, records, strict=True
        ):
            name, slot = names.get(kind) or self._name_of(address, kind), 0
            if name in _WRAPPERS:
                slot = address + layout.object_head
            elif name not in _GENERATORS:
                # A resumed coroutine is given None just before its state changes.
                is_resumed = name == "NoneType" and not self._awaits.isdisjoint(task.steps[-1:])
                task.has_changed |= not name or is_resumed
            elif not created <= state < executing:
                task.has_changed |= bool(task.steps)
            else:
                code_at = code & POINTER_MASK
                step = steps.get((code_at, instruction)) or self._step(frame, code_at, instruction, address)
                if step:
                    task.steps.append(step)
                    task.frames.append(frame)
                    index = layout.slots_in_use(frame, top, step.variables) - depth
                    slot = frame + layout.frame_locals + 8 * index if index >= step.variables else 0
                    if name == "coroutine" and (step.position >= 0 if has_heap_frames else state != created):
                        self._awaits.add(step)
                        task.has_changed |= not slot
                task.has_changed |= not step
            slots.append(slot)
        return slots

    def _name_of(self, address: int, kind: int) -> str:
        """A small object at the end of a mapping can't be read as a generator, which leaves `kind` 0."""
        objects = self.objects
        name = self.type_name(kind or word_of_each(objects.memory, [address], objects.layout.object_type)[0])
        return "" if name in _GENERATORS and not kind else name

    def read_calls(self, tasks: list[Task], innermost: Sequence[int]) -> None:
        """Follows each greenlet's frames. Sets its `steps` and `frames`, or `has_changed`."""
        whole, addresses, levels = tasks, list(innermost), list[tuple[Any, ...]]()
        for task in tasks:
            task.steps, task.frames, task.has_changed = [], [], False
        while tasks and len(levels) < self._max_calls:
            records = self._frames.read(addresses)
            levels.append((tasks, addresses, records))
            for task, address, (code, instruction, _) in zip(tasks, addresses, records, strict=True):
                code_at = code & POINTER_MASK
                step = self._calls.get((code_at, instruction)) or self._step(address, code_at, instruction)
                if step:
                    task.steps.append(step)
                    task.frames.append(address)
                task.has_changed |= not step
            going_on = [(t, r[2]) for t, r in zip(tasks, records, strict=True) if r[2] and not t.has_changed]
            tasks, addresses = [task for task, _ in going_on], [address for _, address in going_on]
        for tasks, addresses, records in levels:
            for task, before, after in zip(tasks, records, self._frames.read(addresses), strict=True):
                task.has_changed |= before != after
        for task in whole:
            task.steps.reverse()
            task.frames.reverse()

    def local_of_each(self, step: SuspensionPoint, frames: Sequence[int], name: str) -> Sequence[int]:
        """The value of one local variable in frames of the same code. 0 where it is unset."""
        objects, layout = self.objects, self.objects.layout
        if name not in (names := self._names_in(step.code)):
            return [0] * len(frames)
        slots = word_of_each(objects.memory, frames, layout.frame_locals + 8 * names.index(name))
        values = [slot & POINTER_MASK for slot in slots]
        if "cell" in self.type_names_of(values[:_SAMPLE]):
            return word_of_each(objects.memory, values, layout.cell_value)
        return values

    def captured_by_each(self, functions: Sequence[int], function_name: str, name: str) -> list[int]:
        """The value of a variable in each one's closure. 0 for anything but a function of that name."""
        objects, layout = self.objects, self.objects.layout
        kinds = self.type_names_of(functions)
        functions = [each if kind == "function" else 0 for each, kind in zip(functions, kinds, strict=True)]
        codes = word_of_each(objects.memory, functions, layout.function_code)
        # A closure has the cells of its code's last variables.
        from_end: dict[int, int] = {}
        for address in set(codes) - {0}:
            with suppress(BadRead):
                code = self._code_at(address)
                if code.name.rpartition(".")[2] == function_name and name in self._names_in(code):
                    from_end[address] = self._names_in(code)[::-1].index(name) + 1
        functions = [each if code in from_end else 0 for each, code in zip(functions, codes, strict=True)]
        closures = word_of_each(objects.memory, functions, layout.function_closure)
        sizes = word_of_each(objects.memory, closures, layout.object_size)
        slots = [
            closure + 8 * (size - from_end[code]) if closure and from_end[code] <= size < 2**16 else 0
            for closure, size, code in zip(closures, sizes, codes, strict=True)
        ]
        cells = word_of_each(objects.memory, slots, layout.tuple_items)
        return list(word_of_each(objects.memory, cells, layout.cell_value))

    def receivers(self, slots: Sequence[int]) -> list[int]:
        """The object in each slot or in its cell. For a bound method, the object that it is bound to."""
        layout = self.objects.layout
        values = [value & POINTER_MASK for value in word_of_each(self.objects.memory, slots, 0)]
        inside = dict.fromkeys(_BOUND_METHODS, layout.object_head + 8) | {"cell": layout.cell_value}
        pairs = zip(values, self.type_names_of(values), strict=True)
        fields = [value + inside[name] if name in inside else 0 for value, name in pairs]
        receivers = word_of_each(self.objects.memory, fields, 0)
        return [receiver or value for receiver, value in zip(receivers, values, strict=True)]

    def variables(self, step: SuspensionPoint) -> range:
        """The offsets in a frame of its variables."""
        first = self.objects.layout.frame_locals
        return range(first, first + 8 * min(step.variables, _MAX_VARIABLES), 8)

    def value_stack(self, step: SuspensionPoint, frame: int) -> range:
        """The offsets in a frame of the slots that are certainly in use, such as those of `with` blocks."""
        objects, layout = self.objects, self.objects.layout
        if step.is_in_call:
            depth = self._protected_depth(step, frame)
        else:
            (top,) = struct.unpack_from(layout.top_format, read(objects.memory, frame + layout.frame_top, 8))
            depth = layout.slots_in_use(frame, top, step.variables) - step.variables
        first = layout.frame_locals + 8 * step.variables
        return range(first, first + 8 * min(max(depth, 0), 64), 8)

    def _protected_depth(self, step: SuspensionPoint, frame: int) -> int:
        """A frame doesn't record its top during a call. An exception would cut the stack to this depth."""
        objects, layout = self.objects, self.objects.layout
        if not (layout.frame_blocks and layout.frame_block_count):
            if step not in self._depths:
                handlers = _handlers(objects.bytes_at(step.code.exception_table, 2**16))
                self._depths[step] = next((depth for span, depth in handlers if step.position in span), 0)
            return self._depths[step]
        count = word_in(read(objects.memory, frame + layout.frame_block_count, 4), 0)
        if not 0 < count <= _MAX_BLOCKS:
            return 0
        return word_in(read(objects.memory, frame + layout.frame_blocks + count * _BLOCK_BYTES - 4, 4), 0)


def _handlers(table: bytes) -> Iterator[tuple[range, int]]:
    """The instructions and the stack depth of each entry. CPython's InternalDocs describe the encoding."""
    numbers, value = [], 0
    for byte in table:
        value = (value << 6 | byte & 63) & 0xFFFFFFFF
        if not byte & 64:
            numbers.append(value)
            value = 0
    for start, length, depth in zip(numbers[::4], numbers[1::4], numbers[3::4], strict=False):
        yield range(start, start + length), depth >> 1
