"""A process's memory as the heap census sees it. Its pages are listed once, at the start."""

from bisect import bisect_right
from collections.abc import Callable, Iterable

from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from fleetprof_workers.probe.linux.procfs import PAGE_BYTES

# A larger private mapping of a file is data, not a program's variables.
_MAX_DATA_SEGMENT_BYTES = 2**26


class ResidentMemory:
    """Raises ProcessLookupError once the process has exited or runs another program."""

    def __init__(self, pid: int, checkpoint: Callable[[], object] = lambda: None) -> None:
        """`checkpoint` is called between the reads of the page map."""
        self._memory = ProcessMemory(pid)
        try:
            writable = [one for one in self._memory.mappings() if one.is_private and one.is_writable]
            spans = [mapping.addresses for mapping in writable]
            runs = list(self._memory.page_map.anonymous_runs(spans, checkpoint))
            # Each of these four is a sorted list of start and end addresses.
            self.writable = _joined(spans)
            self.anonymous = _joined(run.addresses for run in runs if run.is_resident)
            self.swapped = _joined(run.addresses for run in runs if not run.is_resident)
        except BaseException:
            self.close()
            raise
        self.data_segments = [
            (mapping.addresses.start, mapping.addresses.stop)
            for mapping in writable
            if mapping.inode and len(mapping.addresses) <= _MAX_DATA_SEGMENT_BYTES
        ]
        self._starts, self._ends = ([0, *(run[side] for run in self.anonymous)] for side in (0, 1))

    def close(self) -> None:
        self._memory.close()

    @property
    def has_refused_reads(self) -> bool:
        return self._memory.has_refused_reads

    def read(self, address: int, size: int) -> bytes:
        """Always `size` bytes. What is not mapped reads as zeros, and so does a read that is refused."""
        if not 0 < address < 2**62 or not size:
            return bytes(size)
        end = address + size
        if end <= self._ends[bisect_right(self._starts, address) - 1]:
            return self._memory.read_present(address, size).ljust(size, b"\0")
        parts = []
        for page in range(address - address % PAGE_BYTES, end, PAGE_BYTES):
            start = max(page, address)
            wanted = min(page + PAGE_BYTES, end) - start
            parts.append(self._memory.read_in_page(start, wanted).ljust(wanted, b"\0"))
        return b"".join(parts)


def _joined(spans: Iterable[range]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted((span.start, span.stop) for span in spans):
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
