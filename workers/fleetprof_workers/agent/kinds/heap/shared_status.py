"""A few bytes that the agent and a running census share: its part of the CPU budget, and its progress."""

import os
import struct
from typing import NamedTuple

_CORES = struct.Struct("<d")
_PROGRESS = struct.Struct("<qqq?")


class CensusProgress(NamedTuple):
    objects: int
    bytes: int
    # The target's anonymous memory. The heap's size is not known until the end, so this stands in for it.
    resident_bytes: int
    is_searching: bool


class SharedStatus:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @property
    def cores(self) -> float:
        return float(_CORES.unpack(os.pread(self.fd, _CORES.size, 0))[0])

    @cores.setter
    def cores(self, cores: float) -> None:
        os.pwrite(self.fd, _CORES.pack(cores), 0)

    @property
    def progress(self) -> CensusProgress:
        data = os.pread(self.fd, _PROGRESS.size, _CORES.size)
        return CensusProgress(*_PROGRESS.unpack(data.ljust(_PROGRESS.size, b"\0")))

    @progress.setter
    def progress(self, progress: CensusProgress) -> None:
        os.pwrite(self.fd, _PROGRESS.pack(*progress), _CORES.size)
