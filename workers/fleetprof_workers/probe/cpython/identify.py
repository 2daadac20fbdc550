"""Tells which CPython a process runs, from its memory alone. File names and files on disk can be wrong."""

from collections.abc import Callable
from contextlib import suppress

from fleetprof_workers.probe.cpython.layout import OLDEST_PYTHON, UnknownInterpreter, layout_of
from fleetprof_workers.probe.cpython.memory import BadRead, Memory, read, read_word, word_in
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.runtime import Runtime

# Takes the name of a variable that the interpreter exports, and returns its address.
Symbols = Callable[[str], int | None]

# 3.11 added `Py_Version`.
_MINORS_WITHOUT_VERSION = range(OLDEST_PYTHON[1], 11)
_FINAL_RELEASE = 0xF0


def find_runtime(memory: Memory, symbols: Symbols) -> Runtime:
    """Raises UnknownInterpreter, or BadRead for an interpreter that is starting or ending."""
    address = symbols("_PyRuntime")
    if address is None:
        raise UnknownInterpreter("doesn't export a 64-bit CPython's runtime state, `_PyRuntime`")
    version_at = symbols("Py_Version")
    version = word_in(read(memory, version_at, 4), 0) if version_at else _version_in_sys(memory, address)
    layout = layout_of(memory, address, version)
    # The type of `type` is itself. Before 3.13, Py_TRACE_REFS puts two more pointers in front of that field.
    metatype = symbols("PyType_Type")
    if metatype and read_word(memory, metatype + layout.object_type) != metatype:
        raise UnknownInterpreter("runs a debug build of Python, whose objects have another layout")
    return Runtime(Objects(memory, layout), address)


def _version_in_sys(memory: Memory, runtime: int) -> int:
    """Reads `sys.hexversion` with each layout in turn. Only the right one leads there and agrees with it."""
    for minor in _MINORS_WITHOUT_VERSION:
        layout = layout_of(memory, runtime, 3 << 24 | minor << 16 | _FINAL_RELEASE)
        objects = Objects(memory, layout)
        with suppress(BadRead):
            interpreter = objects.word(runtime + layout.runtime_interpreters)
            names = objects.dict_items(objects.word(interpreter + (layout.interpreter_sys or 0)))
            version = objects.integer(objects.find(names, "hexversion") or 0)
            if version and version >> 16 == layout.version >> 16:
                return version
    # The first int is `initialized` in 3.7. From 3.8 on it is `preinitializing`, and the third is
    # `core_initialized`, which is set while `sys` exists.
    flags = read(memory, runtime, 12)
    if not word_in(flags, 0, 4) and not word_in(flags, 8, 4):
        raise BadRead("the interpreter is starting or ending")
    raise UnknownInterpreter(
        "runs a Python older than 3.8, or a debug build whose objects have another layout"
    )
