"""The kernel's id of a thread, from the C library. Before 3.11, CPython keeps only the `pthread_t`."""

from collections.abc import Sequence

from fleetprof_workers.probe.cpython.memory import Memory, read_each, word_in

# Offsets in `struct pthread` on x86-64, the only processor for which those versions' layouts are known.
_GLIBC_ID = 0x2D0
# Older versions of musl have an unused word, which is 0, at the first offset.
_MUSL_IDS = (0x30, 0x38)
_HEADER_BYTES = 0x40


def kernel_ids(memory: Memory, pthreads: Sequence[int]) -> list[int]:
    """In the target's PID namespace, and right after a fork too. 0 for a thread that has exited."""
    headers = read_each(memory, pthreads, _HEADER_BYTES)
    return [
        _kernel_id(memory, pthread, headers[index * _HEADER_BYTES : (index + 1) * _HEADER_BYTES])
        for index, pthread in enumerate(pthreads)
    ]


def _kernel_id(memory: Memory, pthread: int, header: bytes) -> int:
    # Both structs start with their own address. glibc repeats it in the third word, and flags follow. In musl
    # the third and fourth words link a ring of all threads, so either both or neither point back here.
    if word_in(header, 0) != pthread:
        return 0
    if word_in(header, 16) == pthread != word_in(header, 24):
        return word_in(memory.gather((pthread + _GLIBC_ID, 4)) or b"", 0)
    return next(filter(None, (word_in(header, offset, 4) for offset in _MUSL_IDS)), 0)
