"""The frames of suspended coroutines and greenlets. They are read one depth at a time, for many at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from fleetprof_workers.agent.cpython.code import Code
from fleetprof_workers.agent.cpython.memory import BadRead, read, read_each, word_of_each
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.stacks import POINTER_MASK, struct_of
from fleetprof_workers.agent.cpython.tasks.model import Step, Task
from fleetprof_workers.agent.cpython.values import local_names

MAX_DEPTH = 2048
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

    def __init__(self, objects: Objects) -> None:
        self._objects, layout = objects, objects.layout
        self._codes: dict[int, Code] = {}
        # By the address of the instruction.
        self._steps: dict[int, Step] = {}
        self._calls: dict[int, Step] = {}
        self._local_names: dict[Code, list[str]] = {}
        self._type_names: dict[int, str] = {}
        start = layout.generator_frame
        fields = [(layout.object_type, "Q"), (layout.generator_state, "b"), (start + layout.frame_code, "Q")]
        # Before 3.14 the top of the value stack is an index, and from then on an address.
        top = (start + layout.frame_top, "i" if layout.minor < 14 else "Q")
        self._generators = _Record(objects, [*fields, (start + layout.frame_instruction, "Q"), top])
        fields = [(layout.frame_code, "Q"), (layout.frame_instruction, "Q"), (layout.frame_previous, "Q")]
        self._frames = _Record(objects, fields)

    def type_name(self, type_address: int) -> str:
        """Empty if there is no type at that address."""
        if type_address not in self._type_names:
            try:
                self._type_names[type_address] = self._objects.type_at(type_address).name
            except BadRead:
                self._type_names[type_address] = ""
        return self._type_names[type_address]

    def _step(self, frame: int, code_at: int, instruction: int, *, is_in_call: bool) -> Step | None:
        objects, steps = self._objects, self._calls if is_in_call else self._steps
        try:
            code = self._codes.get(code_at) or self._codes.setdefault(code_at, Code(objects, code_at))
            position = code.position_of(objects, instruction, frame, partial(read, objects.memory))
        except BadRead:
            return None
        line = code.line_of(max(position, 0))
        step = steps[instruction] = Step(code, position, (code.name, code.file, line), is_in_call)
        return step

    def read_coroutines(self, tasks: list[Task]) -> None:
        """Follows each task's chain of awaits. Sets its `steps` and `frames`, or `has_changed`."""
        memory = self._objects.memory
        for task in tasks:
            task.steps, task.frames, task.has_changed = [], [], False
        addresses, levels = [task.body for task in tasks], list[tuple[Any, ...]]()
        while tasks and len(levels) < MAX_DEPTH:
            records = self._generators.read(addresses)
            slots = self._add_generators(tasks, addresses, records)
            awaited = word_of_each(memory, slots, 0)
            levels.append((tasks, addresses, records, slots, awaited))
            tasks = [task for task, address in zip(tasks, awaited, strict=True) if address]
            addresses = [address & POINTER_MASK for address in awaited if address]
        for tasks, addresses, records, slots, awaited in levels:
            again = self._generators.read(addresses), word_of_each(memory, slots, 0)
            if again != (records, awaited):
                for task, slot, *pairs in zip(tasks, slots, records, awaited, *again, strict=True):
                    # An object that ends the chain is smaller than a generator, so only its type counts.
                    task.has_changed |= pairs[:2] != pairs[2:] if slot else pairs[0][0] != pairs[2][0]

    def _add_generators(self, tasks: list[Task], addresses: list[int], records: list[Any]) -> list[int]:
        """Adds a frame to each task. Returns where each keeps the object that it awaits, or 0."""
        layout, steps, names, slots = self._objects.layout, self._steps, self._type_names, []
        created, executing, start = layout.state_created, layout.state_executing, layout.generator_frame
        first_local, is_index = start + layout.frame_locals, layout.minor < 14
        # From 3.15 an index lies on top of it, for iterators that have no object.
        depth = 8 if layout.minor < 15 else 16
        for task, address, (kind, state, code, instruction, top) in zip(
            tasks, addresses, records, strict=True
        ):
            name, slot = names.get(kind) or self._name_of(address, kind), 0
            if name in _WRAPPERS:
                slot = address + layout.object_head
            elif name not in _GENERATORS:
                task.has_changed |= not name
            elif not created <= state < executing:
                task.has_changed |= bool(task.steps)
            else:
                step, code = steps.get(instruction), code & POINTER_MASK
                if step is None or step.code.address != code:
                    step = self._step(address + start, code, instruction, is_in_call=False)
                if step:
                    task.steps.append(step)
                    task.frames.append(address + start)
                    slot = (address + first_local + 8 * top if is_index else top) - depth
                    if slot < address + first_local + 8 * step.code.local_count:
                        slot = 0
                task.has_changed |= not step
            slots.append(slot)
        return slots

    def _name_of(self, address: int, kind: int) -> str:
        """A small object at the end of a mapping can't be read as a generator, which leaves `kind` 0."""
        objects = self._objects
        name = self.type_name(kind or word_of_each(objects.memory, [address], objects.layout.object_type)[0])
        return "" if name in _GENERATORS and not kind else name

    def read_calls(self, tasks: list[Task], innermost: Sequence[int]) -> None:
        """Follows each greenlet's frames. Sets its `steps` and `frames`, or `has_changed`."""
        whole, addresses, levels = tasks, list(innermost), list[tuple[Any, ...]]()
        for task in tasks:
            task.steps, task.frames, task.has_changed = [], [], False
        while tasks and len(levels) < MAX_DEPTH:
            records = self._frames.read(addresses)
            levels.append((tasks, addresses, records))
            for task, address, (code, instruction, _) in zip(tasks, addresses, records, strict=True):
                step, code = self._calls.get(instruction), code & POINTER_MASK
                if step is None or step.code.address != code:
                    step = self._step(address, code, instruction, is_in_call=True)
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

    def local_of_each(self, step: Step, frames: Sequence[int], name: str) -> Sequence[int]:
        """The value of one local variable in frames of the same code. 0 where it is unset."""
        objects, layout = self._objects, self._objects.layout
        if step.code not in self._local_names:
            self._local_names[step.code] = local_names(objects, step.code)
        if name not in (names := self._local_names[step.code]):
            return [0] * len(frames)
        slots = word_of_each(objects.memory, frames, layout.frame_locals + 8 * names.index(name))
        values = [slot & POINTER_MASK for slot in slots]
        if values and values[0] and objects.type_of(values[0]).name == "cell":
            return word_of_each(objects.memory, values, layout.cell_value)
        return values

    def value_stack(self, step: Step, frame: int) -> range:
        """The offsets in a frame of the slots that are certainly in use, such as those of `with` blocks."""
        objects, layout = self._objects, self._objects.layout
        first = layout.frame_locals + 8 * step.code.local_count
        if step.is_in_call:
            # A frame doesn't record its top during a call. An exception would cut the stack to this depth.
            table = objects.bytes_at(step.code.exception_table, 2**16)
            end = first + 8 * next((depth for span, depth in _handlers(table) if step.position in span), 0)
        elif layout.minor < 14:
            end = layout.frame_locals + 8 * (objects.word(frame + layout.frame_top) & 0xFFFF)
        else:
            end = objects.word(frame + layout.frame_top) - frame
        return range(first, max(first, min(end, first + 8 * 64)), 8)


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
