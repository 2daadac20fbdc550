"""Memory that a process shares with others, or has ceased to share."""

import random
from array import array
from contextlib import closing
from itertools import compress

from fleetprof_workers.probe.linux.mappings import read_mappings
from fleetprof_workers.probe.linux.page_map import PRESENT
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from fleetprof_workers.probe.linux.procfs import PAGE_BYTES

_EXCLUSIVE = 0x01
_IS_OWN = bytes(flags & (PRESENT | _EXCLUSIVE) == PRESENT | _EXCLUSIVE for flags in range(256))
_COMPARED_PAGES, _SAME_SHARE = 1000, 0.9


def segment_sizes(thread_id: int) -> list[int]:
    """The mapped bytes of each file in /dev/shm. Most are deleted, so only their mappings show them."""
    return [len(each.addresses) for each in read_mappings(thread_id) if each.path.startswith("/dev/shm/")]


def copied_bytes(pid: int, parent: int, spans: list[tuple[int, int]]) -> int:
    """An estimate, from some of a fork's own pages. Reading an object writes to its count of references, so
    the kernel copies its page, which is then as before. `spans` are the fork's anonymous pages.
    """
    with closing(ProcessMemory(pid)) as ours, closing(ProcessMemory(parent)) as theirs:
        own = array("Q")
        for start, end in spans:
            flags = ours.page_map.flags(start, (end - start) // PAGE_BYTES)
            own.extend(compress(range(start, end, PAGE_BYTES), flags.translate(_IS_OWN)))
        chosen = random.Random(0).sample(range(len(own)), min(len(own), _COMPARED_PAGES))
        same = sum(_is_copy(ours, theirs, own[index]) for index in chosen)
    return len(own) * same // max(len(chosen), 1) * PAGE_BYTES


def _is_copy(ours: ProcessMemory, theirs: ProcessMemory, page: int) -> bool:
    if max(theirs.page_map.flags(page, 1), default=0) < PRESENT:
        return False
    pairs = zip(*(array("Q", each.read(page, PAGE_BYTES)) for each in (ours, theirs)), strict=False)
    used = [one == other for one, other in pairs if one or other]
    return bool(used) and sum(used) >= _SAME_SHARE * len(used)
