"""Code, closures, and the frames of threads, generators and tracebacks, whose variables code names."""

from contextlib import suppress
from functools import partial

import numpy as np

from fleetprof_workers.probe.cpython.code import Code
from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.labels import GUESS, INTERNAL, Label, Mode
from fleetprof_workers.probe.cpython.heap.names import dotted_name
from fleetprof_workers.probe.cpython.heap.refcounts import is_live
from fleetprof_workers.probe.cpython.heap.shapes import Decoder
from fleetprof_workers.probe.cpython.heap.space import Flags, Ints, counting_up, distinct, look_up, pieces
from fleetprof_workers.probe.cpython.heap.type_table import Family
from fleetprof_workers.probe.cpython.layout import Top
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK

_MAX_VARIABLES = 4096
_MAX_NAMES = 2**14
# The collector's header, and the one slot that is a part of the struct.
_FRAME_EXTRA_BYTES = 24


def variables_of(heap: Heap, code: Code) -> list[int]:
    """A label for each of a frame's variables."""
    names = code.variable_names(heap.objects, _MAX_VARIABLES)
    is_alive = is_live(heap.space, heap.layout, code.address)
    if not is_alive or heap.space.gather(code.regions) != code.fingerprint:
        raise BadRead("the code has been freed")
    return [heap.labels.number(label_in(heap, code, "<locals>.")._replace(address=name)) for name in names]


def label_in(heap: Heap, code: Code, text: str, mode: Mode = Mode.PLAIN) -> Label:
    """For something that a function's frames hold."""
    address = code.address if heap.layout.has_heap_frames else 0
    return Label(f"{code.name}.{text}", mode, file=code.file, code=address)


def qualify_labels(heap: Heap) -> None:
    """Before 3.11, only a function knows the qualified name of its code. Call it once they have been read."""
    table = heap.labels.table
    codes, addresses = np.concatenate([np.empty((0, 2), np.int64), *heap.function_names]).T
    wanted = np.isin(codes, [label.code for label in table if label.code])
    by_code = dict(zip(codes[wanted].tolist(), addresses[wanted].tolist(), strict=True))
    qualified = {code: dotted_name(heap.objects, address) for code, address in by_code.items()}
    for number, label in enumerate(table):
        scope, _, name = qualified.get(label.code, "").rpartition(".")
        # `functools.wraps` gives a wrapper the name of another function.
        if scope and label.text.startswith(f"{name}."):
            table[number] = label._replace(text=f"{scope}.{label.text}")


def stack_size(heap: Heap, code: Code) -> int:
    """The most words that follow a frame's variables."""
    return min(word_in(read(heap.space, code.address + heap.layout.code_stack_size, 4), 0), _MAX_VARIABLES)


def _frame_shape(heap: Heap, address: int) -> tuple[int, ...]:
    """For a code object: the template of its frames, their variables, and their most words in all."""
    if (key := ("frame", address)) not in heap.cache:
        heap.cache[key] = (heap.labels.guesses, 0, 0)
        with suppress(BadRead):
            code = Code(heap.objects, address)
            variables, stack = variables_of(heap, code), stack_size(heap, code)
            template = heap.labels.template(variables + [GUESS] * stack)
            heap.cache[key] = (template, len(variables), len(variables) + stack)
    return heap.cache[key]


def _frame(batch: ObjectBatch, offset: int, has_frame: Flags) -> None:
    """The interpreter's frame inside each object."""
    heap, layout = batch.heap, batch.heap.layout
    codes = batch.word(offset + layout.frame_code) & POINTER_MASK
    # From 3.12 on, a generator that has ended no longer holds its code.
    template, variables, words = look_up(partial(_frame_shape, heap), codes * has_frame).T
    start, top = batch.addresses + offset + layout.frame_locals, batch.word(offset + layout.frame_top)
    # As `Layout.slots_in_use`. While a frame runs, the top of its stack is not stored.
    if layout.frame_top_format == Top.ADDRESS:
        top = (top - start) // 8
    else:
        top = (top << 32 >> 32) + variables * (layout.frame_top_format == Top.DEPTH)
    batch.refer(start, np.clip(top, variables, words), template)
    batch = batch.where(has_frame)
    batch.refer_at(offset + layout.frame_code, INTERNAL)
    if not layout.has_heap_frames:
        batch.add_bytes(8 * words[has_frame])
        batch.refer_at(offset + layout.frame_function, GUESS)
    batch.refer_at(offset + layout.frame_locals_dict, heap.labels.named("f_locals", Mode.ATTRIBUTES))


def _frame_object(batch: ObjectBatch) -> None:
    """It takes over the frame when the call returns. Until then the frame is a thread's or a generator's."""
    layout = batch.heap.layout
    if layout.frame_state:
        # Before 3.11 it is the frame. What a running one holds is its thread's, or its greenlet's.
        batch.add_items(batch.of_type("basic_size"), batch.word(layout.object_size), 8)
        _frame(batch, 0, batch.byte(layout.frame_state) != layout.state_executing)
        return
    owns_frame = batch.word(layout.frame_object_frame) == batch.addresses + layout.frame_object_data
    _frame(batch, layout.frame_object_data, owns_frame)


def _state(batch: ObjectBatch) -> Ints:
    return batch.byte(batch.heap.layout.generator_state).astype(np.int8).astype(np.int64)


def is_suspended(generators: ObjectBatch) -> Flags:
    layout, space = generators.heap.layout, generators.heap.space
    if layout.generator_frame_object and layout.frame_state:
        frames = generators.word(layout.generator_frame_object)
        has_begun = space.words(frames + layout.frame_instruction) & 2**31 == 0
        state = space.words(frames + (layout.frame_state & ~7)) >> 8 * (layout.frame_state & 7)
        is_waiting: Flags = (frames != 0) & has_begun & (state.astype(np.int8) < layout.state_executing)
        return is_waiting
    state = _state(generators)
    return (state > layout.state_created) & (state < layout.state_executing)


def _generator(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    if not layout.has_heap_frames:
        _frame(batch, layout.generator_frame, _state(batch) <= layout.state_executing)


def _closure_template(heap: Heap, key: int) -> int:
    """`key` has a code object's address, and below it the number of cells. Those are its last variables."""
    address, count = divmod(key, 256)
    if ("closure", key) not in heap.cache:
        heap.cache["closure", key] = (heap.labels.guesses,)
        with suppress(BadRead):
            objects, offset = heap.objects, heap.layout.code_free_names or heap.layout.code_local_names
            names = objects.tuple_items(objects.word(address + offset), _MAX_VARIABLES)
            labels = [heap.labels.number(Label("<closure>.", address=name)) for name in names[-count:]]
            heap.cache["closure", key] = (heap.labels.template(labels),)
    return heap.cache["closure", key][0]


def _function(batch: ObjectBatch) -> None:
    heap, layout = batch.heap, batch.heap.layout
    heap.namespaces.update(distinct(batch.word(layout.function_globals)).tolist())
    if layout.has_heap_frames:
        fields = (layout.function_code, layout.function_name)
        heap.function_names.append(np.column_stack([batch.word(offset) for offset in fields]))
    if not len(batch := batch.where(batch.word(layout.function_closure) != 0)):
        return
    cells = batch.word(layout.function_closure)
    counts = np.clip(heap.space.words(cells + layout.object_size), 0, 255)
    templates = look_up(partial(_closure_template, heap), batch.word(layout.function_code) << 8 | counts)
    batch.refer(cells + layout.tuple_items, counts, templates)
    # After its cells, so that they are reached by name.
    batch.refer_at(layout.function_closure, INTERNAL)


def _code(batch: ObjectBatch) -> None:
    """Also notes the names of attributes and globals that the code uses."""
    space, layout = batch.heap.space, batch.heap.layout
    if layout.code_bytecode:
        batch.add_items(layout.code_bytecode, batch.word(layout.object_size), batch.of_type("item_size"))
    if layout.code_spare_frame:
        # It keeps the memory of its last frame for its next call. That is no live object.
        spare = batch.word(layout.code_spare_frame)
        slots = np.clip(space.words(spare + layout.object_size), 0, 2 * _MAX_VARIABLES)
        batch.add_bytes((_FRAME_EXTRA_BYTES + layout.frame_locals + 8 * slots) * (spare != 0))
    names = batch.word(layout.code_names)
    counts = np.clip(space.words(names + layout.object_size), 0, _MAX_NAMES)
    for which, skip, take in pieces(counts, 2**17):
        words, positions = space.fetch(names[which] + layout.tuple_items + 8 * skip, take)
        batch.heap.code_names.append(space.slots(words[counting_up(positions, take)]))


DECODERS: dict[int, Decoder] = {
    Family.CODE: _code,
    Family.FUNCTION: _function,
    Family.FRAME: _frame_object,
    Family.GENERATOR: _generator,
    Family.COROUTINE: _generator,
}
