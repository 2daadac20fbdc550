"""How a process ended, for a watcher that is not its parent."""

import ctypes
import fcntl
import struct
from contextlib import suppress

from fleetprof.common.linux import libc
from fleetprof_workers.probe.linux import procfs

# The same on every architecture. conda's Python lacks `os.pidfd_open`.
_PIDFD_OPEN = 434
# PIDFD_GET_INFO, with the first 64 bytes of struct pidfd_info: a mask first, and the wait status last.
_GET_INFO, _INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("=Q52xi")
# The fields of /proc/PID/stat that follow the name.
_STATE, _START_TICKS, _EXIT_CODE = 0, 19, 49


def wait_status(pidfd: int, pid: int, start_ticks: int) -> int | None:
    """Call it as soon as the pidfd is readable. None if the kernel no longer says.

    A zombie shows its status until its parent collects it. From Linux 6.15, the pidfd then has it.
    """
    fields = (procfs.read(f"/proc/{pid}/stat") or b"").rpartition(b") ")[2].split()
    is_zombie = (
        len(fields) > _EXIT_CODE and fields[_STATE] == b"Z" and int(fields[_START_TICKS]) == start_ticks
    )
    status = int(fields[_EXIT_CODE]) if is_zombie else None
    with suppress(OSError):
        mask, collected = _INFO.unpack(fcntl.ioctl(pidfd, _GET_INFO, _INFO.pack(_INFO_EXIT, 0)))
        return int(collected) if mask & _INFO_EXIT else status
    return status


def open_pidfd(pid: int) -> int | None:
    """It becomes readable when the process has exited. None before Linux 5.3, or if it is gone already."""
    fd: int = libc.syscall(ctypes.c_long(_PIDFD_OPEN), pid, 0)
    return fd if fd >= 0 else None
