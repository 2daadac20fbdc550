"""Takes a request as JSON in its argument, writes the HTML pages, and prints a `results.ReaderOutput`."""

import json
import os
import re
import sys
import traceback
from typing import Any

from memray import AllocationRecord, AllocatorType, FileReader
from memray._memray import TemporalAllocationRecord
from memray.reporters.frame_tools import is_cpython_internal

from fleetprof_workers.probe.kinds.memory.reader import pages
from fleetprof_workers.probe.kinds.memory.reader.confinement import confine

# Innermost first.
Stack = list[tuple[str, str, int]]
# Native frames that would top every list: those of stripped libraries, and of Python's own allocator.
_NOISE_FUNCTIONS = re.compile(r"<unknown>|_?Py(Mem|Object)_\w*(alloc|Alloc)")
# What Python maps at a time for its pools of small objects: before 3.10, and since.
_ARENA_BYTES = (2**18, 2**20)


class Allocations:
    """Replaces memray's AllocationRecord. It belongs to no thread, and computes its stack only once."""

    tid = -1

    def __init__(
        self, record: AllocationRecord | TemporalAllocationRecord, count: int, size: int, native: bool
    ) -> None:
        self.size, self.n_allocations, self.allocator = size, count, record.allocator
        self._stack: Stack = list(record.hybrid_stack_trace() if native else record.stack_trace())

    def stack_trace(self, max_stacks: int | None = None) -> Stack:
        return self._stack[:max_stacks]

    hybrid_stack_trace = stack_trace


def _allocations(reader: FileReader, leaks: bool, native: bool) -> list[Allocations]:
    snapshot = reader.get_leaked_allocation_records if leaks else reader.get_high_watermark_allocation_records
    # memray's "main thread" is the one that started tracing, which is the thread that we injected.
    ours = reader.metadata.main_thread_id
    records = (one for one in snapshot(merge_threads=False) if one.tid != ours and one.size)
    return [Allocations(one, one.n_allocations, one.size, native) for one in records]


def _leaks_and_pools(path: str, native: bool) -> tuple[list[Allocations], tuple[int, int]]:
    """The leaks without Python's new arenas, and the number and the bytes of those.

    An arena is mapped by whichever line finds the pools full. That is seldom the line that keeps its objects.
    Only memray's temporal records tell a line's mappings from its other allocations.
    """
    reader, leaks, arenas, arena_bytes = FileReader(path, max_memory_records=1), [], 0, 0
    for record in reader.get_temporal_allocation_records(merge_threads=False):
        kept = [each for each in record.intervals if each.deallocated_before_snapshot is None]
        count, size = sum(each.n_allocations for each in kept), sum(each.n_bytes for each in kept)
        if record.tid == reader.metadata.main_thread_id or not size:
            continue
        if record.allocator == AllocatorType.MMAP and any(size == count * each for each in _ARENA_BYTES):
            arenas, arena_bytes = arenas + count, arena_bytes + size
        else:
            leaks.append(Allocations(record, count, size, native))
    return leaks, (arenas, arena_bytes)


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

    path = f"/proc/self/fd/{fds['CAPTURE_FD']}"
    reader = FileReader(path)
    native = bool(request["native"] and sees_libraries and reader.metadata.has_native_traces)
    allocations = _allocations(reader, request["leaks"], native)
    missing = []
    for name, reporter in pages.REPORTERS.items():
        try:
            pages.write_page(reporter, fds[name], reader, allocations, native=native, leaks=request["leaks"])
        except Exception:
            traceback.print_exc()
            missing.append(name)
    pools = (0, 0)
    may_have_pools = not reader.metadata.trace_python_allocators and any(
        one.size >= min(_ARENA_BYTES) for one in allocations
    )
    if request["leaks"] and may_have_pools:
        allocations, pools = _leaks_and_pools(path, native)
    facts = {"native": native, "missing": missing, "pools": pools}
    sys.stdout.buffer.write(
        json.dumps(_tabulate(allocations) | facts, ensure_ascii=False).encode(errors="replace")
    )
    sys.stdout.flush()
    # Tearing down memray's tables can take as long as building them did.
    os._exit(0)


main()
