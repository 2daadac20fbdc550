"""Puts native frames under the Python frames that called them, and leaves out the interpreter's own.

Each run of the interpreter's loop keeps a record on the native stack. A native function is under all the
Python frames whose record is further out than the function's own frame.
"""

import math
import re
from collections.abc import Sequence
from itertools import takewhile

from fleetprof.common.source_paths import NO_FILE
from fleetprof.profile.frames.native import UNKNOWN_CALLERS, generated_by, is_unnamed
from fleetprof.profile.meaning.native_code import is_runtime
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.stacks import StackCopy, StackReader
from fleetprof_workers.probe.native.copies import NativeCopy
from fleetprof_workers.probe.native.sites import Site
from fleetprof_workers.probe.native.unwind import Unwound

_LOOP = "_PyEval_EvalFrameDefault"
# Functions of the interpreter that say what a line does, and are not its means of making calls.
_TELLING = re.compile(
    r"(time|os|sock|select|lock|rlock|zlib|_?sre|_io|_pickle|_ssl|_json)_|list_?sort|take_gil"
    r"|PyGILState_Ensure|PyEval_(Restore|Acquire)Thread|PyThread_acquire_lock"
)
# Cython's, mypyc's, ctypes' and PyO3's means of making calls.
_GLUE = re.compile(
    r"__Pyx_\w*(Call|call)|CPyFunction_|PyCFuncPtr_call|_ctypes_callproc|closure_fcn|_CallPythonObject|pyo3::impl_::trampoline::"
)


def records_of(stacks: StackReader, copy: StackCopy, native: NativeCopy) -> list[float]:
    """For each of a copy's frames, outermost first, the address of its record. Empty before Python 3.11."""
    layout, shown, found = stacks.objects.layout, {address for address, _, _ in copy.decoded}, list[float]()
    if layout.owner_entry is not None:
        # The record is an entry frame.
        record = math.inf
        for address, fields in zip(copy.addresses[::-1], copy.frames[::-1], strict=True):
            if (
                stacks.fields_in_order(fields)[3] >= layout.owner_entry
                and native.start <= address < native.end
            ):
                record = address
            elif address in shown:
                found.append(record)
    elif (offset := layout.cframe_frame) is not None and not native.is_cut:
        # The record has its innermost frame, and then the record before it.
        record = copy.record
        for address in copy.addresses:
            try:
                outer = native.word(int(record) + offset + 8)
                record = outer if native.word(outer + offset) == address else record
            except IndexError:
                pass
            if address in shown:
                found.append(record)
        found.reverse()
    return found


def merged(python: Sequence[Frame], records: Sequence[float], unwound: Unwound) -> list[Frame]:
    """Outermost first. Native frames outside the outermost Python frame are left out."""
    native = unwound.frames
    if len(records) != len(python):
        # Before 3.11, each Python frame has its own run of the loop.
        records = [pointer for pointer, site in reversed(native) if site.frame[0].startswith(_LOOP)]
    if len(records) != len(python):
        # Only the calls that end the stack are certain.
        native = list(takewhile(lambda each: not each[1].is_interpreter, native))
        records = [math.inf] * len(python)
    calls: list[list[Site]] = [[] for _ in range(len(python) + 1)]
    depth = len(python)
    for pointer, site in native:
        while depth and records[depth - 1] < pointer:
            depth -= 1
        is_telling = depth == len(python) and _TELLING.match(site.frame[0])
        if is_telling if site.is_interpreter else not _GLUE.match(site.frame[0]):
            calls[depth].append(site)
    # Unwinding ended before it reached the Python frame that had made the call.
    cut_at = None if unwound.is_whole or (unwound.frames and unwound.frames[-1][1].is_interpreter) else depth
    frames: list[Frame] = []
    for depth in range(bool(python), len(calls)):
        frames += python[depth - 1 : depth] if depth else ()
        frames += [UNKNOWN_CALLERS] * (depth == cut_at)
        frames += _tidied([site.frame for site in reversed(calls[depth])], is_root=not python)
    return frames


def _tidied(calls: list[Frame], *, is_root: bool) -> list[Frame]:
    """Neighbours with one name become one frame: a function and its wrapper, or code without names."""
    if is_root:
        start_up = len(list(takewhile(lambda frame: is_runtime(frame) and is_unnamed(frame), calls[:-1])))
        calls = calls[start_up:]
    kept: list[Frame] = []
    for frame in calls:
        if frame[1] == NO_FILE and kept and kept[-1][1] != NO_FILE:
            frame = generated_by(kept[-1][1])
        if frame not in kept[-1:]:
            kept.append(frame)
    return kept
