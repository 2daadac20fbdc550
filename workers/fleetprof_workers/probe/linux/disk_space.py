"""Keeps disk space reserved ahead of a file that another process writes.

memray stops recording, and tells nobody, if it can't extend its file. With space reserved, a disk that fills
for a moment costs nothing, and one that stays full is noticed while there is room to stop cleanly.
"""

import ctypes
import errno
import os

from fleetprof.common.linux import libc

_FALLOC_FL_KEEP_SIZE = 1
# More than a target writes between two checks. memray also extends its file by a tenth at a time.
_MARGIN_BYTES = 8 * 2**20
_MARGIN_FACTOR = 1.25


class Reservation:
    def __init__(self, fd: int, limit_bytes: int) -> None:
        """The writer is stopped soon after `limit_bytes`, so little beyond that is reserved."""
        self._fd, self._most_bytes = fd, int(limit_bytes * _MARGIN_FACTOR) + 2**16
        self._reserved_bytes = 0

    def extend(self) -> bool:
        """Returns False if the disk is too full for the file's next steps."""
        size = os.fstat(self._fd).st_size
        needed = self._ahead_of(size)
        if needed <= self._reserved_bytes:
            return True
        for wanted in (self._ahead_of(needed), needed):
            if libc.fallocate(self._fd, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(wanted)) == 0:
                self._reserved_bytes = wanted
                return True
        if ctypes.get_errno() in (errno.ENOSPC, errno.EDQUOT):
            return False
        # This file system can't reserve space.
        disk = os.fstatvfs(self._fd)
        return disk.f_bavail * disk.f_frsize >= needed - size

    def _ahead_of(self, size: int) -> int:
        return min(int(size * _MARGIN_FACTOR) + _MARGIN_BYTES, self._most_bytes)
