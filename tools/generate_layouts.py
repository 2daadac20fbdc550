"""Writes the table of CPython's memory layouts, from its headers. Needs a C compiler.

    python tools/generate_layouts.py python3.{8..15} > workers/fleetprof_workers/probe/cpython/layouts.csv

Each Python gives one column, and from 3.13 on a second for its free-threaded build.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

# By field, and by the minor version from which it holds: a C expression, or None where the field is gone.
# "@a.b" means that the interpreter publishes the value itself, as member a.b of its _Py_DebugOffsets.
FIELDS: dict[str, dict[int, str | None]] = {
    "runtime_interpreters": {
        8: "AT(_PyRuntimeState, interpreters.head)",
        13: "@runtime_state.interpreters_head",
    },
    "runtime_gil": {8: "AT(_PyRuntimeState, ceval.gil)", 12: None},
    "interpreter_next": {8: "AT(PyInterpreterState, next)", 13: "@interpreter_state.next"},
    "interpreter_threads": {
        8: "AT(PyInterpreterState, tstate_head)",
        11: "AT(PyInterpreterState, threads.head)",
        13: "@interpreter_state.threads_head",
    },
    "threads_counter_distance": {
        8: "AT(PyInterpreterState, tstate_head) - AT(PyInterpreterState, tstate_next_unique_id)",
        11: "AT(PyInterpreterState, threads.head) - AT(PyInterpreterState, threads.next_unique_id)",
    },
    "interpreter_modules": {
        8: "AT(PyInterpreterState, modules)",
        12: "AT(PyInterpreterState, imports.modules)",
        13: "@interpreter_state.imports_modules",
    },
    "interpreter_sys": {8: "AT(PyInterpreterState, sysdict)", 11: None},
    "interpreter_gil": {
        8: None,
        12: "AT(PyInterpreterState, ceval.gil)",
        13: "@interpreter_state.ceval_gil",
    },
    "interpreter_gc": {9: "AT(PyInterpreterState, gc)", 13: "@interpreter_state.gc"},
    "gc_young_count": {
        9: "AT(struct _gc_runtime_state, generations[0].count)",
        14: "AT(struct _gc_runtime_state, YOUNG.count)",
    },
    "gc_collecting": {9: "AT(struct _gc_runtime_state, collecting)", 13: "@gc.collecting"},
    "gc_frame": {15: "@gc.frame"},
    "gc_statistics_bytes": {15: "@gc.generation_stats_size"},
    "gil_holder": {8: "AT(struct _gil_runtime_state, last_holder)"},
    "gil_size": {8: "sizeof(struct _gil_runtime_state)"},
    "gil_enabled": {13: "IF_FREE_THREADED(AT(struct _gil_runtime_state, enabled))"},
    "thread_next": {8: "AT(PyThreadState, next)", 13: "@thread_state.next"},
    "thread_interpreter": {8: "AT(PyThreadState, interp)", 13: "@thread_state.interp"},
    "thread_pthread_id": {8: "AT(PyThreadState, thread_id)", 13: "@thread_state.thread_id"},
    "thread_native_id": {11: "AT(PyThreadState, native_thread_id)", 13: "@thread_state.native_thread_id"},
    "thread_entries": {8: "AT(PyThreadState, gilstate_counter)", 11: None},
    "thread_frame": {
        8: "AT(PyThreadState, frame)",
        11: "AT(PyThreadState, cframe)",
        13: "@thread_state.current_frame",
    },
    "thread_context_version": {8: "AT(PyThreadState, context_ver)"},
    "thread_attached": {13: "IF_FREE_THREADED(AT(PyThreadState, state))"},
    "thread_exception_state": {8: "AT(PyThreadState, exc_info)"},
    "exception_state_bytes": {8: "sizeof(_PyErr_StackItem)"},
    "exception_state_value": {8: "AT(_PyErr_StackItem, exc_value)"},
    "cframe_frame": {11: "AT(_PyCFrame, current_frame)", 13: None},
    "frame_code": {
        8: "AT(PyFrameObject, f_code)",
        11: "AT(_PyInterpreterFrame, f_code)",
        13: "@interpreter_frame.executable",
    },
    "frame_previous": {
        8: "AT(PyFrameObject, f_back)",
        11: "AT(_PyInterpreterFrame, previous)",
        13: "@interpreter_frame.previous",
    },
    "frame_instruction": {
        8: "AT(PyFrameObject, f_lasti)",
        11: "AT(_PyInterpreterFrame, prev_instr)",
        13: "@interpreter_frame.instr_ptr",
    },
    "frame_instruction_step": {8: "sizeof(_Py_CODEUNIT)", 10: "1", 11: None},
    "frame_state": {8: "AT(PyFrameObject, f_executing)", 10: "AT(PyFrameObject, f_state)", 11: None},
    "frame_blocks": {8: "AT(PyFrameObject, f_blockstack)", 11: None},
    "frame_block_count": {8: "AT(PyFrameObject, f_iblock)", 11: None},
    "frame_owner": {11: "AT(_PyInterpreterFrame, owner)", 13: "@interpreter_frame.owner"},
    "frame_locals": {
        8: "AT(PyFrameObject, f_localsplus)",
        11: "AT(_PyInterpreterFrame, localsplus)",
        13: "@interpreter_frame.localsplus",
    },
    "frame_bytecode_index": {14: "IF_FREE_THREADED(@interpreter_frame.tlbc_index)"},
    "owner_generator": {11: "FRAME_OWNED_BY_GENERATOR"},
    "owner_entry": {12: "FRAME_OWNED_BY_CSTACK", 14: "FRAME_OWNED_BY_INTERPRETER"},
    "opcode_return": {8: "RETURN_VALUE"},
    "opcode_return_const": {12: "RETURN_CONST", 14: None},
    "code_name": {
        8: "AT(PyCodeObject, co_name)",
        11: "AT(PyCodeObject, co_qualname)",
        13: "@code_object.qualname",
    },
    "code_file": {8: "AT(PyCodeObject, co_filename)", 13: "@code_object.filename"},
    "code_line_table": {
        8: "AT(PyCodeObject, co_lnotab)",
        10: "AT(PyCodeObject, co_linetable)",
        13: "@code_object.linetable",
    },
    "line_table_format": {8: "8", 10: "10", 11: "11"},
    "code_first_line": {8: "AT(PyCodeObject, co_firstlineno)", 13: "@code_object.firstlineno"},
    "code_local_names": {
        8: "AT(PyCodeObject, co_varnames)",
        11: "AT(PyCodeObject, co_localsplusnames)",
        13: "@code_object.localsplusnames",
    },
    "code_cell_names": {8: "AT(PyCodeObject, co_cellvars)", 11: None},
    "code_free_names": {8: "AT(PyCodeObject, co_freevars)", 11: None},
    "code_bytecode_object": {8: "AT(PyCodeObject, co_code)", 11: None},
    "code_bytecode": {11: "AT(PyCodeObject, co_code_adaptive)", 13: "@code_object.co_code_adaptive"},
    "code_bytecode_copies": {14: "IF_FREE_THREADED(@code_object.co_tlbc)"},
    "code_first_traceable": {11: "AT(PyCodeObject, _co_firsttraceable)"},
    "code_flags": {8: "AT(PyCodeObject, co_flags)"},
    "code_local_count": {11: "AT(PyCodeObject, co_nlocalsplus)"},
    "code_exception_table": {11: "AT(PyCodeObject, co_exceptiontable)"},
    "code_version": {12: "AT(PyCodeObject, co_version)"},
    "object_head": {8: "sizeof(PyObject)"},
    "object_type": {8: "AT(PyObject, ob_type)", 13: "@pyobject.ob_type"},
    "object_size": {8: "AT(PyVarObject, ob_size)", 13: "@tuple_object.ob_size"},
    "object_dict": {11: "-24", 13: "MANAGED_DICT_OFFSET"},
    "type_name": {8: "AT(PyTypeObject, tp_name)", 13: "@type_object.tp_name"},
    "type_flags": {8: "AT(PyTypeObject, tp_flags)", 13: "@type_object.tp_flags"},
    "type_basic_size": {8: "AT(PyTypeObject, tp_basicsize)", 15: "@type_object.tp_basicsize"},
    "type_dict_offset": {8: "AT(PyTypeObject, tp_dictoffset)", 15: "@type_object.tp_dictoffset"},
    "type_shared_keys": {8: "AT(PyHeapTypeObject, ht_cached_keys)", 15: "@heap_type_object.ht_cached_keys"},
    "str_length": {8: "AT(PyASCIIObject, length)", 13: "@unicode_object.length"},
    "str_state": {8: "AT(PyASCIIObject, state)", 13: "@unicode_object.state"},
    "str_kind_bit": {8: "STATE_BIT(kind)"},
    "str_compact_bit": {8: "STATE_BIT(compact)"},
    "str_ascii_bit": {8: "STATE_BIT(ascii)"},
    "str_ascii_data": {8: "sizeof(PyASCIIObject)", 13: "@unicode_object.asciiobject_size"},
    "str_compact_data": {8: "sizeof(PyCompactUnicodeObject)"},
    "bytes_data": {8: "AT(PyBytesObject, ob_sval)", 13: "@bytes_object.ob_sval"},
    "tuple_items": {8: "AT(PyTupleObject, ob_item)", 13: "@tuple_object.ob_item"},
    "list_items": {8: "AT(PyListObject, ob_item)", 13: "@list_object.ob_item"},
    "int_digits": {
        8: "AT(PyLongObject, ob_digit)",
        12: "AT(PyLongObject, long_value.ob_digit)",
        13: "@long_object.ob_digit",
    },
    "int_count_shift": {8: "0", 12: "_PyLong_NON_SIZE_BITS"},
    "float_value": {8: "AT(PyFloatObject, ob_fval)", 13: "@float_object.ob_fval"},
    "cell_value": {8: "AT(PyCellObject, ob_ref)"},
    "dict_keys": {8: "AT(PyDictObject, ma_keys)", 13: "@dict_object.ma_keys"},
    "dict_values": {8: "AT(PyDictObject, ma_values)", 13: "@dict_object.ma_values"},
    "keys_size": {8: "AT(PyDictKeysObject, dk_size)", 11: None},
    "keys_index_bits": {11: "AT(PyDictKeysObject, dk_log2_index_bytes)"},
    "keys_kind": {11: "AT(PyDictKeysObject, dk_kind)"},
    "keys_count": {8: "AT(PyDictKeysObject, dk_nentries)"},
    "keys_indices": {8: "AT(PyDictKeysObject, dk_indices)"},
    "values_items": {8: "0", 11: "AT(PyDictValues, values)"},
    # The rest are for the heap census.
    # POOL_SIZE of Objects/obmalloc.c.
    "pool_bytes": {8: "4096", 10: "16384"},
    "type_item_size": {8: "AT(PyTypeObject, tp_itemsize)"},
    "type_base": {8: "AT(PyTypeObject, tp_base)"},
    "type_mro": {8: "AT(PyTypeObject, tp_mro)"},
    "type_members": {8: "AT(PyTypeObject, tp_members)"},
    "type_weak_list_offset": {8: "AT(PyTypeObject, tp_weaklistoffset)"},
    "type_dict": {8: "AT(PyTypeObject, tp_dict)"},
    "type_static_size": {8: "sizeof(PyTypeObject)"},
    "type_qualified_name": {8: "AT(PyHeapTypeObject, ht_qualname)"},
    "str_interned_bit": {8: "STATE_BIT(interned)"},
    "str_utf8_length": {8: "AT(PyCompactUnicodeObject, utf8_length)"},
    "list_allocated": {8: "AT(PyListObject, allocated)"},
    "keys_size_bits": {11: "AT(PyDictKeysObject, dk_log2_size)"},
    "keys_usable": {8: "AT(PyDictKeysObject, dk_usable)"},
    "set_used": {8: "AT(PySetObject, used)"},
    "set_mask": {8: "AT(PySetObject, mask)"},
    "set_table": {8: "AT(PySetObject, table)"},
    "bytearray_allocated": {8: "AT(PyByteArrayObject, ob_alloc)"},
    "bytearray_data": {8: "AT(PyByteArrayObject, ob_bytes)"},
    "bytearray_storage": {15: "AT(PyByteArrayObject, ob_bytes_object)"},
    "weakref_callback": {8: "AT(PyWeakReference, wr_callback)"},
    "exception_args": {8: "AT(PyBaseExceptionObject, args)"},
    "exception_traceback": {8: "AT(PyBaseExceptionObject, traceback)"},
    "exception_context": {8: "AT(PyBaseExceptionObject, context)"},
    "exception_cause": {8: "AT(PyBaseExceptionObject, cause)"},
    "traceback_next": {8: "AT(PyTracebackObject, tb_next)"},
    "function_code": {8: "AT(PyFunctionObject, func_code)"},
    "function_name": {8: "AT(PyFunctionObject, func_qualname)"},
    "function_globals": {8: "AT(PyFunctionObject, func_globals)"},
    "function_defaults": {8: "AT(PyFunctionObject, func_defaults)"},
    "function_keyword_defaults": {8: "AT(PyFunctionObject, func_kwdefaults)"},
    "function_closure": {8: "AT(PyFunctionObject, func_closure)"},
    "code_names": {8: "AT(PyCodeObject, co_names)"},
    "code_spare_frame": {8: "AT(PyCodeObject, co_zombieframe)", 11: None},
    "code_stack_size": {8: "AT(PyCodeObject, co_stacksize)"},
    "frame_function": {11: "AT(_PyInterpreterFrame, f_func)", 12: "AT(_PyInterpreterFrame, f_funcobj)"},
    "frame_globals": {8: "AT(PyFrameObject, f_globals)", 11: "AT(_PyInterpreterFrame, f_globals)"},
    "frame_locals_dict": {8: "AT(PyFrameObject, f_locals)", 11: "AT(_PyInterpreterFrame, f_locals)"},
    "frame_top": {
        8: "AT(PyFrameObject, f_stacktop)",
        10: "AT(PyFrameObject, f_stackdepth)",
        11: "AT(_PyInterpreterFrame, stacktop)",
        14: "AT(_PyInterpreterFrame, stackpointer)",
    },
    "frame_top_format": {8: "TOP_ADDRESS", 10: "TOP_DEPTH", 11: "TOP_SLOT", 14: "TOP_ADDRESS"},
    "frame_object_back": {8: "AT(PyFrameObject, f_back)"},
    "frame_object_frame": {11: "AT(PyFrameObject, f_frame)"},
    "frame_object_data": {11: "AT(PyFrameObject, _f_frame_data)"},
    "generator_frame_object": {8: "AT(PyGenObject, gi_frame)", 11: None},
    "generator_name": {8: "AT(PyGenObject, gi_qualname)", 11: None},
    "generator_frame": {11: "AT(PyGenObject, gi_iframe)"},
    "generator_state": {11: "AT(PyGenObject, gi_frame_state)"},
    "state_created": {8: "0", 10: "FRAME_CREATED"},
    "state_executing": {8: "1", 10: "FRAME_EXECUTING"},
}
PROGRAM = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include <opcode.h>
#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#else
#include <frameobject.h>
// From Objects/dict-common.h, which is not installed.
struct _dictkeysobject {
    Py_ssize_t dk_refcnt, dk_size;
    void *dk_lookup;
    Py_ssize_t dk_usable, dk_nentries;
    char dk_indices[];
};
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#define AT offsetof
#if defined(Py_GIL_DISABLED) || PY_VERSION_HEX < 0x030E0500
#define YOUNG young
#else
#define YOUNG generations[0]
#endif
// As `Top` in layout.py.
enum { TOP_ADDRESS, TOP_SLOT, TOP_DEPTH };
#define STATE_BIT(field) ({ PyASCIIObject text = {0}; text.state.field = 1; \\
    unsigned bits; memcpy(&bits, &text.state, 4); __builtin_ctz(bits); })
int main(void) {
%s
}
"""
_DESCRIBE = "import sys, sysconfig; print(sys.version_info[1], sysconfig.get_path('include'))"


def _expression(field: dict[int, str | None], minor: int) -> str | None:
    return next((field[since] for since in sorted(field, reverse=True) if since <= minor), None)


def _statement(expression: str | None, *, free_threaded: bool) -> str:
    if expression and expression.startswith("IF_FREE_THREADED("):
        expression = expression.removeprefix("IF_FREE_THREADED(")[:-1] if free_threaded else None
    if expression is None:
        return 'puts("");'
    if expression.startswith("@"):
        return f'printf("@%zu\\n", AT(_Py_DebugOffsets, {expression[1:]}));'
    return f'printf("%ld\\n", (long)({expression}));'


def columns(python: str) -> dict[str, list[str]]:
    """The cells for each build of this Python's version, by a name such as "3.13t"."""
    number, include = subprocess.check_output([python, "-c", _DESCRIBE], text=True).strip().split(" ", 1)
    minor, found = int(number), {}
    expressions = [_expression(field, minor) for field in FIELDS.values()]
    for suffix in ("", "t") if minor >= 13 else ("",):
        source = PROGRAM % "\n".join(_statement(each, free_threaded=bool(suffix)) for each in expressions)
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "layout")
            flags = ["-I", include, "-I", f"{include}/internal", *(["-DPy_GIL_DISABLED=1"] if suffix else [])]
            subprocess.run(["cc", *flags, "-xc", "-", "-o", program], input=source, text=True, check=True)
            found[f"3.{minor}{suffix}"] = subprocess.check_output([program], text=True).splitlines()
    return found


def main() -> None:
    table = {name: cells for python in sys.argv[1:] for name, cells in columns(python).items()}
    rows = zip(FIELDS, *table.values(), strict=True)
    csv.writer(sys.stdout, lineterminator="\n").writerows([["field", *table], *rows])


if __name__ == "__main__":
    main()
