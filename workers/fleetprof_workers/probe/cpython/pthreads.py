"""The kernel's id of a thread, from the C library. Before 3.11, CPython keeps only the `pthread_t`."""

from collections.abc import Sequence

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.memory import Memory, read_each, word_in

_HEADER_BYTES = 0x40


def kernel_ids(memory: Memory, pthreads: Sequence[int]) -> list[int]:
    """In the target's PID namespace, and right after a fork too. 0 for a thread that has exited."""
    headers = read_each(memory, pthreads, _HEADER_BYTES)
    return [
        _kernel_id(memory, pthread, headers[index * _HEADER_BYTES : (index + 1) * _HEADER_BYTES])
        for index, pthread in enumerate(pthreads)
    ]


def _kernel_id(memory: Memory, pthread: int, header: bytes) -> int:
    offsets, starts_with_itself = arch.C_LIBRARIES[arch.MACHINE], word_in(header, 0) == pthread
    # musl's struct starts with its own address. On x86-64 glibc's does too, and repeats it in the third word,
    # and flags follow. In musl the third and fourth words link a ring of all threads, so either both or
    # neither point back here.
    is_glibc = not starts_with_itself
    if arch.MACHINE == arch.X86_64:
        if not starts_with_itself:
            return 0
        is_glibc = word_in(header, 16) == pthread != word_in(header, 24)
    if is_glibc:
        return word_in(memory.gather((pthread + offsets.glibc_id, 4)) or b"", 0)
    return next(filter(None, (word_in(header, offset, 4) for offset in offsets.musl_ids)), 0)
