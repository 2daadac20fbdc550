"""Code, closures, and the frames of threads, generators and tracebacks, whose variables code names."""

from contextlib import suppress
from functools import partial

import numpy as np

from fleetprof_workers.agent.cpython.code import Code
from fleetprof_workers.agent.cpython.heap.batch import Batch, Heap
from fleetprof_workers.agent.cpython.heap.labels import GUESS, INTERNAL, Label, Mode
from fleetprof_workers.agent.cpython.heap.refcounts import is_live
from fleetprof_workers.agent.cpython.heap.shapes import Decoder
from fleetprof_workers.agent.cpython.heap.space import Flags, Ints, counting_up, look_up, pieces
from fleetprof_workers.agent.cpython.heap.type_table import Family
from fleetprof_workers.agent.cpython.memory import BadRead, read, word_in
from fleetprof_workers.agent.cpython.stacks import POINTER_MASK

_MAX_VARIABLES = 4096
_MAX_NAMES = 2**14


def variables_of(heap: Heap, code: Code) -> list[int]:
    """A label for each of a frame's variables."""
    names = code.variable_names(heap.objects, _MAX_VARIABLES)
    if (
        not is_live(heap.space, heap.layout, code.address)
        or heap.space.gather(code.regions) != code.fingerprint
    ):
        raise BadRead("the code has been freed")
    return [heap.labels.number(Label(f"{code.name}.<locals>.", address=n, file=code.file)) for n in names]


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


def _frame(batch: Batch, offset: int, has_frame: Flags) -> None:
    """The interpreter's frame inside each object."""
    heap, layout = batch.heap, batch.heap.layout
    codes = batch.word(offset + layout.frame_code) & POINTER_MASK
    # From 3.12 on, a generator that has ended no longer holds its code.
    template, variables, words = look_up(partial(_frame_shape, heap), codes * has_frame).T
    batch.add_bytes(8 * words)
    start, top = batch.addresses + offset + layout.frame_locals, batch.word(offset + layout.frame_top)
    # While a frame runs, the top of its stack is not stored.
    top = (top - start) // 8 if layout.minor >= 14 else top << 32 >> 32
    batch.refer(start, np.clip(top, variables, words), template)
    batch = batch.where(has_frame)
    batch.refer_at(offset + layout.frame_code, INTERNAL)
    batch.refer_at(offset + layout.frame_function, GUESS)
    batch.refer_at(offset + layout.frame_locals_dict, heap.labels.named("f_locals", Mode.ATTRIBUTES))


def _frame_object(batch: Batch) -> None:
    """It takes over the frame when the call returns. Until then the frame is a thread's or a generator's."""
    layout = batch.heap.layout
    owns_frame = batch.word(layout.frame_object_frame) == batch.addresses + layout.frame_object_data
    _frame(batch, layout.frame_object_data, owns_frame)


def _state(batch: Batch) -> Ints:
    return batch.byte(batch.heap.layout.generator_state).astype(np.int8).astype(np.int64)


def is_suspended(generators: Batch) -> Flags:
    layout, state = generators.heap.layout, _state(generators)
    return (state > layout.state_created) & (state < layout.state_executing)


def _generator(batch: Batch) -> None:
    layout = batch.heap.layout
    _frame(batch, layout.generator_frame, _state(batch) <= layout.state_executing)


def _closure_template(heap: Heap, key: int) -> int:
    """`key` has a code object's address, and below it the number of cells. Those are its last variables."""
    address, count = divmod(key, 256)
    if ("closure", key) not in heap.cache:
        heap.cache["closure", key] = (heap.labels.guesses,)
        with suppress(BadRead):
            objects = heap.objects
            names = objects.tuple_items(objects.word(address + heap.layout.code_local_names), _MAX_VARIABLES)
            labels = [heap.labels.number(Label("<closure>.", address=name)) for name in names[-count:]]
            heap.cache["closure", key] = (heap.labels.template(labels),)
    return heap.cache["closure", key][0]


def _function(batch: Batch) -> None:
    heap, layout = batch.heap, batch.heap.layout
    if not len(batch := batch.where(batch.word(layout.function_closure) != 0)):
        return
    cells = batch.word(layout.function_closure)
    counts = np.clip(heap.space.words(cells + layout.object_size), 0, 255)
    templates = look_up(partial(_closure_template, heap), batch.word(layout.function_code) << 8 | counts)
    batch.refer(cells + layout.tuple_items, counts, templates)
    # After its cells, so that they are reached by name.
    batch.refer_at(layout.function_closure, INTERNAL)


def _code(batch: Batch) -> None:
    """Also notes the names of attributes and globals that the code uses."""
    space, layout = batch.heap.space, batch.heap.layout
    batch.add_items(layout.code_bytecode or 0, batch.word(layout.object_size), batch.of_type("item_size"))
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
