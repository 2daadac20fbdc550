"""Bulk reads of another process's memory."""

import ctypes
import errno
import mmap
from array import array
from collections.abc import Callable, Sequence
from functools import cache

from fleetprof.common.linux import libc

# IOV_MAX regions, of an address and a size each.
_MAX_NUMBERS = 2 * 1024
_BUFFER_BYTES = 4 * 2**20

_readv = libc.process_vm_readv
_readv.argtypes = [
    ctypes.c_int,
    ctypes.c_void_p,
    ctypes.c_ulong,
    ctypes.c_char_p,
    ctypes.c_ulong,
    ctypes.c_ulong,
]
_readv.restype = ctypes.c_ssize_t


@cache
def _shared_buffer() -> mmap.mmap:
    """One serves all targets, since a reader has one thread. Pages are allocated when they are written."""
    return mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE)


class ProcessMemory:
    """Uses process_vm_readv, which unlike /proc/PID/mem refuses device memory. Give any live thread."""

    def __init__(self, thread_id: int) -> None:
        self.thread_id = thread_id
        self._buffer = _shared_buffer()
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        self._local = array("Q", (start, _BUFFER_BYTES))
        self._local_address = self._local.buffer_info()[0]

    def gather(self, regions: Sequence[int]) -> bytes | None:
        """Joins the bytes of regions given as address, size, address, size. None if any can't be read.

        Raises ProcessLookupError if the thread has exited, and PermissionError if the kernel refuses.
        """
        if len(regions) <= _MAX_NUMBERS:
            return self.prepare(regions)()
        parts = [self.gather(regions[at : at + _MAX_NUMBERS]) for at in range(0, len(regions), _MAX_NUMBERS)]
        return None if None in parts else b"".join(filter(None, parts))

    def prepare(self, regions: Sequence[int]) -> Callable[[], bytes | None]:
        """`gather` for up to 1,024 regions that are read often, with as little as possible left to do."""
        try:
            remote = array("Q", regions).tobytes()
        except OverflowError:
            return lambda: None
        buffer, local, count, wanted = (
            self._buffer,
            self._local_address,
            len(regions) // 2,
            sum(regions[1::2]),
        )

        def gather() -> bytes | None:
            size = _readv(self.thread_id, local, 1, remote, count, 0)
            if size == wanted:
                return buffer[:size]
            if size < 0 and (number := ctypes.get_errno()) in (errno.ESRCH, errno.EPERM, errno.ENOSYS):
                raise OSError(errno.EPERM if number == errno.ENOSYS else number, "process_vm_readv failed")
            return None

        return gather
