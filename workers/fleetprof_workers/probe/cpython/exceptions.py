"""The exception that a thread is handling, and the one that ended the main thread."""

import struct
from contextlib import suppress
from typing import NamedTuple

from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.runtime import Runtime, ThreadState
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK, StackReader
from fleetprof_workers.probe.cpython.values import describe_value

# A traceback's next entry, its frame, and the offset of its instruction in bytes.
_TRACEBACK = struct.Struct("<QQi")
_MAX_TRACEBACK = 256
# Each generator or coroutine on the stack has a state of its own, and so costs one read.
MAX_STATES, QUICK_STATES = 64, 4
# A bit of tp_flags.
_IS_EXCEPTION = 1 << 30
# Libraries wait or iterate inside the handlers of these, and nothing has failed.
_CONTROL_FLOW = frozenset(
    """
    BlockingIOError Empty GeneratorExit InterruptedError SSLWantReadError SSLWantWriteError StopAsyncIteration
    StopIteration
    """.split()  # noqa: SIM905
)
# The first frames of a program.
_PROGRAM_ROOTS = ("<module>", "_run_module_as_main")


class RaisedException(NamedTuple):
    address: int
    type: str
    raised_at: Frame | None


def handled_exception(stacks: StackReader, state: ThreadState, max_states: int) -> RaisedException | None:
    """What `sys.exception()` would return in that thread."""
    objects, layout = stacks.objects, stacks.objects.layout
    with suppress(BadRead):
        item = objects.word(state.address + layout.thread_exception_state)
        for _ in range(max_states):
            data = read(objects.memory, item, layout.exception_state_bytes)
            value = word_in(data, layout.exception_state_value)
            if value and objects.type_of(value).flags & _IS_EXCEPTION:
                name = _type_name(stacks, value)
                return None if name in _CONTROL_FLOW else _raised(stacks, value, _traceback(stacks, value))
            if not (item := word_in(data, len(data) - 8)):
                break
    return None


def uncaught_exception(
    runtime: Runtime, stacks: StackReader, state: ThreadState, frames: list[Frame]
) -> RaisedException | None:
    """For the main thread, with these frames: the exception that ended the program, if it has ended."""
    objects = stacks.objects
    if any(function in _PROGRAM_ROOTS for function, _, _ in frames[:1]):
        return None
    with suppress(BadRead):
        module = runtime.module(state.interpreter, "sys")
        value = module and objects.attribute(module, "last_value")
        if value and objects.type_of(value).flags & _IS_EXCEPTION:
            # pytest and shells set that variable too, for exceptions that they have caught.
            entries = _traceback(stacks, value)
            outermost = _frame_of(stacks, *entries[0]) if entries else None
            if outermost and outermost[0] in _PROGRAM_ROOTS:
                return _raised(stacks, value, entries)
    return None


def message_of(stacks: StackReader, exception: RaisedException) -> str:
    """Its arguments. They are values, like local variables."""
    objects = stacks.objects
    with suppress(BadRead):
        arguments = objects.word(exception.address + objects.layout.exception_args)
        return describe_value(objects, arguments)[1:-1]
    return ""


def _type_name(stacks: StackReader, address: int) -> str:
    return stacks.objects.type_of(address).name.rpartition(".")[2]


def _raised(stacks: StackReader, address: int, entries: list[tuple[int, int]]) -> RaisedException:
    is_whole = 0 < len(entries) < _MAX_TRACEBACK
    place = _frame_of(stacks, *entries[-1]) if is_whole else None
    return RaisedException(address, _type_name(stacks, address), place)


def _traceback(stacks: StackReader, exception: int) -> list[tuple[int, int]]:
    """Frame objects with their instructions, outermost first."""
    objects, layout, entries = stacks.objects, stacks.objects.layout, list[tuple[int, int]]()
    address = objects.word(exception + layout.exception_traceback)
    if address and objects.type_of(address).name != "traceback":
        return []
    while address and len(entries) < _MAX_TRACEBACK:
        data = read(objects.memory, address + layout.traceback_next, _TRACEBACK.size)
        address, frame, instruction = _TRACEBACK.unpack(data)
        entries.append((frame, instruction))
    return entries


def _frame_of(stacks: StackReader, frame: int, instruction: int) -> Frame | None:
    objects, layout = stacks.objects, stacks.objects.layout
    if not layout.has_heap_frames:
        frame = objects.word(frame + layout.frame_object_frame)
    address = objects.word(frame + layout.frame_code) & POINTER_MASK
    code = stacks.cache.current([address]).get(address)
    if code is None or not -1 <= instruction // 2 < code.length:
        return None
    return code.name, code.file, code.line_of(max(instruction // 2, 0))
