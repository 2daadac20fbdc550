"""Files that exist only in memory. conda's Python is built for an old libc, and lacks `os.memfd_create`."""

import ctypes
import fcntl
import os

from fleetprof.common.linux import libc

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
# Against further seals, shrinking, growing and writing.
_ALL_SEALS = 0xF


def create(name: str, *, sealable: bool = False) -> int:
    fd: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC | (_MFD_ALLOW_SEALING if sealable else 0))
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def seal(fd: int) -> None:
    """Nobody can change the file after this."""
    fcntl.fcntl(fd, _F_ADD_SEALS, _ALL_SEALS)
