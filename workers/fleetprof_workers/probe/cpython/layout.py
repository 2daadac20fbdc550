"""Where CPython keeps each field, for each version.

layouts.csv is written on x86-64 by tools/generate_layouts.py, which names the C member behind each field.
A cell is a number, or is empty where that version lacks the field. From 3.13 on, most are `@N`: the
interpreter publishes the number itself, N bytes into the debug offsets at the start of `_PyRuntime`.
"""

import csv
import os
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.memory import Memory, read, word_in

OLDEST_PYTHON = (3, 8)
DEBUG_COOKIE = b"xdebugpy"
_DEBUG_OFFSETS_BYTES = 1024
# The largest offsets are in the interpreter's state.
_MAX_OFFSET = 2**20
_MAX_OBJECT_OFFSET = 2048
_RELEASE_CANDIDATE = 0xC


class UnknownInterpreter(Exception):
    """The message says why it can't be read, as a phrase that can follow "it"."""


class Top(IntEnum):
    """How a frame stores the top of its value stack."""

    ADDRESS = 0
    # An int that counts from the frame's first variable.
    SLOT = 1
    # An int that counts from the end of its variables.
    DEPTH = 2


class Layout(NamedTuple):
    """Offsets in bytes, unless the name says otherwise.

    A field that came with 3.11's frames or dicts is None before that, even if it is typed `int`.
    Use it only where `has_heap_frames` or `keys_size` has shown that it exists.
    """

    # As in `sys.hexversion`.
    version: int
    free_threaded: bool
    runtime_interpreters: int
    runtime_gil: int | None
    interpreter_next: int
    interpreter_threads: int
    threads_counter_distance: int
    interpreter_modules: int
    interpreter_sys: int | None
    interpreter_gil: int | None
    interpreter_gc: int | None
    gc_young_count: int
    gc_collecting: int
    # The frame that started the collection.
    gc_frame: int | None
    # Set where the collector points to its statistics. Before, they are inside its state.
    gc_statistics_bytes: int | None
    gil_holder: int
    gil_size: int
    gil_enabled: int | None
    thread_next: int
    thread_interpreter: int
    thread_pthread_id: int
    thread_native_id: int | None
    # It is 0 in a state that was made for a thread that has not started yet.
    thread_entries: int | None
    thread_frame: int
    thread_context_version: int
    thread_attached: int | None
    thread_exception_state: int
    exception_state_bytes: int
    exception_state_value: int
    cframe_frame: int | None
    frame_code: int
    frame_previous: int
    frame_instruction: int
    # Where the instruction is an int and not an address: how much it grows with each instruction.
    frame_instruction_step: int | None
    # A byte. It is `state_executing` from the frame's first instruction until it returns, yields or raises.
    frame_state: int | None
    frame_blocks: int | None
    frame_block_count: int | None
    frame_owner: int | None
    frame_locals: int
    frame_bytecode_index: int | None
    owner_generator: int | None
    owner_entry: int | None
    opcode_return: int
    opcode_return_const: int | None
    # The qualified name, from 3.11 on.
    code_name: int
    code_file: int
    code_line_table: int
    # The minor version that introduced it.
    line_table_format: int
    code_first_line: int
    code_local_names: int
    code_cell_names: int | None
    code_free_names: int | None
    # The bytecode is either a bytes object, or a part of the code object.
    code_bytecode_object: int | None
    code_bytecode: int | None
    code_bytecode_copies: int | None
    code_first_traceable: int | None
    code_flags: int
    code_local_count: int | None
    code_exception_table: int | None
    code_version: int | None
    # The size of PyObject, and so the offset of the first field of any other type.
    object_head: int
    object_type: int
    object_size: int
    object_dict: int | None
    type_name: int
    type_flags: int
    type_basic_size: int
    type_dict_offset: int
    type_shared_keys: int
    str_length: int
    str_state: int
    str_kind_bit: int
    str_compact_bit: int
    str_ascii_bit: int
    str_ascii_data: int
    str_compact_data: int
    bytes_data: int
    tuple_items: int
    list_items: int
    int_digits: int
    # The bits below the number of digits, which hold the sign. With none, that number is signed.
    int_count_shift: int
    float_value: int
    cell_value: int
    dict_keys: int
    dict_values: int
    keys_size: int | None
    keys_index_bits: int
    keys_kind: int
    keys_count: int
    keys_indices: int
    values_items: int
    # The rest are for the heap census.
    pool_bytes: int
    type_item_size: int
    type_base: int
    type_mro: int
    type_members: int
    type_weak_list_offset: int
    type_dict: int
    type_static_size: int
    type_qualified_name: int
    str_interned_bit: int
    str_utf8_length: int
    list_allocated: int
    keys_size_bits: int
    keys_usable: int
    set_used: int
    set_mask: int
    set_table: int
    bytearray_allocated: int
    bytearray_data: int
    bytearray_storage: int | None
    weakref_callback: int
    exception_args: int
    exception_traceback: int
    exception_context: int
    exception_cause: int
    traceback_next: int
    function_code: int
    function_name: int
    function_globals: int
    function_defaults: int
    function_keyword_defaults: int
    function_closure: int
    code_names: int
    code_spare_frame: int | None
    code_stack_size: int
    frame_function: int
    frame_globals: int
    frame_locals_dict: int
    frame_top: int
    # A `Top`.
    frame_top_format: int
    frame_object_back: int
    frame_object_frame: int
    frame_object_data: int
    # A generator either points to its frame, or has it inside.
    generator_frame_object: int | None
    generator_name: int | None
    generator_frame: int
    generator_state: int
    state_created: int
    state_executing: int

    @property
    def minor(self) -> int:
        return self.version >> 16 & 0xFF

    @property
    def thread_identity(self) -> int:
        """The field of a thread state that best tells its thread from others."""
        return self.thread_native_id or self.thread_pthread_id

    @property
    def instruction_format(self) -> str:
        """Of the field at `frame_instruction`, for `struct`."""
        return "i" if self.frame_instruction_step else "Q"

    @property
    def top_format(self) -> str:
        """Of the field at `frame_top`, for `struct`."""
        return "Q" if self.frame_top_format == Top.ADDRESS else "i"

    def slots_in_use(self, frame: int, top: int, variables: int) -> int:
        """From the field at `frame_top`. It counts the variables too. A running frame may not store it."""
        if self.frame_top_format == Top.ADDRESS:
            return (top - frame - self.frame_locals) // 8
        return top + variables * (self.frame_top_format == Top.DEPTH)

    @property
    def has_heap_frames(self) -> bool:
        """Whether each frame is an object of its own, as before 3.11."""
        return self.frame_state is not None


def version_text(version: int) -> str:
    """As `platform.python_version` writes it."""
    level = {0xA: "a", 0xB: "b", 0xC: "rc"}.get(version >> 4 & 0xF)
    numbers = f"{version >> 24}.{version >> 16 & 0xFF}.{version >> 8 & 0xFF}"
    return f"{numbers}{level}{version & 0xF}" if level else numbers


@cache
def table() -> dict[str, dict[str, str]]:
    """Each field's cell, by a column such as "3.12" or "3.14t"."""
    # Through the loader, because a probe that was sent here has no files.
    loader: Any = __spec__.loader
    text = loader.get_data(os.path.join(os.path.dirname(__file__), "layouts.csv")).decode()
    (_, *builds), *rows = csv.reader(text.splitlines())
    return {build: {row[0]: row[index] for row in rows} for index, build in enumerate(builds, 1)}


def layout_of(memory: Memory, runtime: int, version: int) -> Layout:
    """`runtime` is the address of `_PyRuntime`, and `version` is as in `sys.hexversion`."""
    published = read(memory, runtime, _DEBUG_OFFSETS_BYTES)
    has_offsets = published.startswith(DEBUG_COOKIE)
    free_threaded = has_offsets and bool(word_in(published, 16))
    cells = table().get(f"{version >> 24}.{version >> 16 & 0xFF}{'t' if free_threaded else ''}")
    # Layouts change freely until the first release candidate.
    if cells is None or version >> 4 & 0xF < _RELEASE_CANDIDATE:
        raise UnknownInterpreter(f"runs Python {version_text(version)}, whose memory layout is unknown")
    if has_offsets != cells["runtime_interpreters"].startswith("@"):
        raise UnknownInterpreter("has damaged debug offsets")
    if not has_offsets and not arch.IS_KNOWN:
        raise UnknownInterpreter(
            f"runs Python {version_text(version)}, whose layout on this processor is unknown"
        )

    def value(field: str, cell: str) -> int | None:
        if not cell.startswith("@"):
            return int(cell) if cell else None
        offset = word_in(published, int(cell[1:]))
        if offset > (_MAX_OFFSET if field.startswith(("runtime", "interpreter")) else _MAX_OBJECT_OFFSET):
            raise UnknownInterpreter("has damaged debug offsets")
        return offset

    layout = Layout._make([version, free_threaded, *(value(n, cells[n]) for n in Layout._fields[2:])])
    # Nothing else that we read differs between the processors, or lies after the GIL's two mutexes.
    extra = arch.C_LIBRARIES[arch.MACHINE].extra_mutex_bytes if arch.IS_KNOWN else 0
    return layout._replace(gil_size=layout.gil_size + 2 * extra)
