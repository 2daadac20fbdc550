"""Takes a request as JSON in its argument, writes the HTML pages, and prints a `results.ReaderOutput`."""

import json
import os
import re
import sys
import traceback
from typing import Any

from memray import AllocationRecord, FileReader
from memray.reporters.frame_tools import is_cpython_internal

from fleetprof_workers.agent.kinds.memory.reader import pages
from fleetprof_workers.agent.kinds.memory.reader.confinement import confine

# Innermost first.
Stack = list[tuple[str, str, int]]
# Native frames that would top every list: those of stripped libraries, and of Python's own allocator.
_NOISE_FUNCTIONS = re.compile(r"<unknown>|_?Py(Mem|Object)_\w*(alloc|Alloc)")


class Allocations:
    """Replaces memray's AllocationRecord. It belongs to no thread, and computes its stack only once."""

    tid = -1

    def __init__(self, record: AllocationRecord, native: bool) -> None:
        self.size, self.n_allocations, self.allocator = record.size, record.n_allocations, record.allocator
        self._stack: Stack = list(record.hybrid_stack_trace() if native else record.stack_trace())

    def stack_trace(self, max_stacks: int | None = None) -> Stack:
        return self._stack[:max_stacks]

    hybrid_stack_trace = stack_trace


def _allocations(reader: FileReader, leaks: bool, native: bool) -> list[Allocations]:
    snapshot = reader.get_leaked_allocation_records if leaks else reader.get_high_watermark_allocation_records
    # memray's "main thread" is the one that started tracing, which is the thread that we injected.
    ours = reader.metadata.main_thread_id
    return [Allocations(one, native) for one in snapshot(merge_threads=False) if one.tid != ours and one.size]


def _is_shown(frame: tuple[str, str, int]) -> bool:
    return not _NOISE_FUNCTIONS.fullmatch(frame[0]) and not is_cpython_internal(frame)


def _tabulate(allocations: list[Allocations]) -> dict[str, Any]:
    frames: dict[tuple[str, str, int], int] = {}
    stacks = []
    for one in allocations:
        shown = [frame for frame in reversed(one.stack_trace()) if _is_shown(frame)]
        stacks.append(
            ([frames.setdefault(frame, len(frames)) for frame in shown], one.n_allocations, one.size)
        )
    return {"frames": list(frames), "stacks": stacks}


def main() -> None:
    request = json.loads(sys.argv[1])
    fds = {name: int(value) for name, value in os.environ.items() if name.endswith("_FD")}
    pages.load_templates()
    sees_libraries = confine(request, fds["ROOT_FD"], fds["MOUNTS_FD"])

    reader = FileReader(f"/proc/self/fd/{fds['CAPTURE_FD']}")
    native = bool(request["native"] and sees_libraries and reader.metadata.has_native_traces)
    allocations = _allocations(reader, request["leaks"], native)
    missing = []
    for name, reporter in pages.REPORTERS.items():
        try:
            pages.write_page(reporter, fds[name], reader, allocations, native=native, leaks=request["leaks"])
        except Exception:
            traceback.print_exc()
            missing.append(name)
    facts = {"peak_bytes": reader.metadata.peak_memory, "native": native, "missing": missing}
    sys.stdout.buffer.write(
        json.dumps(_tabulate(allocations) | facts, ensure_ascii=False).encode(errors="replace")
    )
    sys.stdout.flush()
    # Tearing down memray's tables can take as long as building them did.
    os._exit(0)


main()
