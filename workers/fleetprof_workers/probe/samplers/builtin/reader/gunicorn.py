"""Reads a gunicorn worker's timeout, which may come from a file, the environment or the command line."""

import struct
from contextlib import suppress

from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK
from fleetprof_workers.probe.cpython.values import local_names
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess

WORKER_FILES = "/gunicorn/workers/"


def worker_timeout(process: InspectedProcess) -> float | None:
    """None unless its main thread is in a method of the worker now."""
    objects, layout, thread = process.objects, process.objects.layout, process.threads.get(process.pid)
    if not thread:
        return None
    with suppress(BadRead, ProcessLookupError):
        for copy, frames in process.copier.decode(process.read(thread, thread.position()).copies):
            for frame, code, _ in reversed(frames or []):
                if WORKER_FILES not in code.file or local_names(objects, code)[:1] != ["self"]:
                    continue
                worker = word_in(copy.read(frame + layout.frame_locals, 8), 0) & POINTER_MASK
                is_instance = objects.type_of(worker).name != "cell"
                value = objects.attribute(worker, "timeout") if is_instance else None
                if value and objects.type_of(value).name == "float":
                    # The master gives a worker half of the timeout.
                    (half,) = struct.unpack("<d", read(objects.memory, value + layout.float_value, 8))
                    return 2 * half if 0 <= half < 1e9 else None
    return None
