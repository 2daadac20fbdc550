"""A few bytes that the agent and a running census share: its part of the CPU budget, and its progress."""

import ctypes
import mmap
import os

from fleetprof.common.compat import Self


class SharedStatus(ctypes.Structure):
    _fields_ = (
        ("cores", ctypes.c_double),
        ("objects", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        # The target's anonymous memory. It stands in for the heap's size, which is not known until the end.
        ("resident_bytes", ctypes.c_int64),
        ("is_searching", ctypes.c_bool),
    )

    @classmethod
    def in_file(cls, fd: int) -> Self:
        os.ftruncate(fd, ctypes.sizeof(cls))
        return cls.from_buffer(mmap.mmap(fd, 0))
