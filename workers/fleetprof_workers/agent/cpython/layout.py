"""Where CPython keeps each field, for each version.

layouts.csv is written by tools/generate_layouts.py, which names the C member behind each field. A cell is
a number, or is empty where that version lacks the field. From 3.13 on, most are `@N`: the interpreter
publishes the number itself, N bytes into the debug offsets at the start of `_PyRuntime`.
"""

import csv
import os
from functools import cache
from typing import NamedTuple

from fleetprof_workers.agent.cpython.memory import Memory, read, word_in

DEBUG_COOKIE = b"xdebugpy"
_DEBUG_OFFSETS_BYTES = 1024
# The largest offsets are in the interpreter's state.
_MAX_OFFSET = 2**20
_MAX_OBJECT_OFFSET = 2048
_RELEASE_CANDIDATE = 0xC


class UnknownInterpreter(Exception):
    """The message says why it can't be read, as a phrase that can follow "it"."""


class Layout(NamedTuple):
    """Offsets in bytes, unless the name says otherwise."""

    # As in `sys.hexversion`.
    version: int
    free_threaded: bool
    runtime_interpreters: int
    runtime_gil: int | None
    interpreter_next: int
    interpreter_threads: int
    threads_counter_distance: int
    interpreter_modules: int
    interpreter_gil: int | None
    gil_holder: int
    gil_locked: int
    gil_size: int
    gil_enabled: int | None
    thread_next: int
    thread_interpreter: int
    thread_pthread_id: int
    thread_native_id: int
    thread_frame: int
    thread_context_version: int
    thread_chunk: int
    cframe_frame: int | None
    chunk_previous: int
    chunk_size: int
    frame_code: int
    frame_previous: int
    frame_instruction: int
    frame_owner: int
    frame_locals: int
    frame_bytecode_index: int | None
    owner_generator: int
    owner_entry: int | None
    code_name: int
    code_file: int
    code_line_table: int
    code_first_line: int
    code_local_names: int
    code_bytecode: int
    code_bytecode_copies: int | None
    code_first_traceable: int
    code_flags: int
    code_local_count: int
    code_exception_table: int
    code_version: int | None
    # The size of PyObject, and so the offset of the first field of any other type.
    object_head: int
    object_type: int
    object_size: int
    object_dict: int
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
    float_value: int
    cell_value: int
    dict_keys: int
    dict_values: int
    keys_index_bits: int
    keys_kind: int
    keys_count: int
    keys_indices: int
    values_items: int
    # The rest are for the heap census.
    type_item_size: int
    type_base: int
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
    function_globals: int
    function_defaults: int
    function_keyword_defaults: int
    function_closure: int
    code_names: int
    code_stack_size: int
    frame_function: int
    frame_globals: int
    frame_locals_dict: int
    frame_top: int
    frame_object_back: int
    frame_object_frame: int
    frame_object_data: int
    generator_frame: int
    generator_state: int
    state_created: int
    state_executing: int

    @property
    def minor(self) -> int:
        return self.version >> 16 & 0xFF


def version_text(version: int) -> str:
    """As `platform.python_version` writes it."""
    level = {0xA: "a", 0xB: "b", 0xC: "rc"}.get(version >> 4 & 0xF)
    numbers = f"{version >> 24}.{version >> 16 & 0xFF}.{version >> 8 & 0xFF}"
    return f"{numbers}{level}{version & 0xF}" if level else numbers


@cache
def table() -> dict[str, dict[str, str]]:
    """Each field's cell, by a column such as "3.12" or "3.14t"."""
    with open(os.path.join(os.path.dirname(__file__), "layouts.csv"), newline="") as file:
        (_, *builds), *rows = csv.reader(file)
    return {build: {row[0]: row[index] for row in rows} for index, build in enumerate(builds, 1)}


def layout_of(memory: Memory, runtime: int, exported_version: int | None) -> Layout:
    """`runtime` is the address of `_PyRuntime`. `exported_version` is `Py_Version`, which 3.11 added."""
    published = read(memory, runtime, _DEBUG_OFFSETS_BYTES)
    has_offsets = published.startswith(DEBUG_COOKIE)
    version = word_in(published, 8, 4) if has_offsets else exported_version
    if version is None:
        raise UnknownInterpreter("runs a Python older than 3.11")
    free_threaded = has_offsets and bool(word_in(published, 16))
    cells = table().get(f"{version >> 24}.{version >> 16 & 0xFF}{'t' * free_threaded}")
    # Layouts change freely until the first release candidate.
    if cells is None or version >> 4 & 0xF < _RELEASE_CANDIDATE:
        raise UnknownInterpreter(f"runs Python {version_text(version)}, whose memory layout is unknown")
    if has_offsets != cells["runtime_interpreters"].startswith("@"):
        raise UnknownInterpreter("has damaged debug offsets")
    if not has_offsets and os.uname().machine != "x86_64":
        raise UnknownInterpreter(f"runs Python {version_text(version)}, whose layout is known only on x86-64")

    def value(field: str, cell: str) -> int | None:
        if not cell.startswith("@"):
            return int(cell) if cell else None
        offset = word_in(published, int(cell[1:]))
        if offset > (_MAX_OFFSET if field.startswith(("runtime", "interpreter")) else _MAX_OBJECT_OFFSET):
            raise UnknownInterpreter("has damaged debug offsets")
        return offset

    return Layout._make([version, free_threaded, *(value(name, cells[name]) for name in Layout._fields[2:])])
