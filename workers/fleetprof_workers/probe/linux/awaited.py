"""The one descriptor, path or child that a sleeping thread's system call waits for."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from fleetprof_workers.probe.linux.system_calls import READS, WRITES, SystemCall

# Takes an address and a size. It returns fewer bytes where the memory can't be read.
ReadMemory = Callable[[int, int], bytes]

_INPUTS = (*READS, "recvfrom", "recvmsg", "pread64")
_OUTPUTS = (*WRITES, "sendfile", "pwrite64", "fsync", "fdatasync")
_POLLED, _POLLIN, _MAX_POLLED = struct.Struct("ihh"), 1, 4
_SELECTED_BITS = 1024
_F_SETLKW, _F_OFD_SETLKW, _F_RDLCK, _LOCK_SH = 7, 38, 0, 1
# struct flock: the type, what the start is relative to, the start and the length.
_FLOCK = struct.Struct("hhqq")
_P_PID = 1
_MAX_PATH = 512
END_OF_FILE = 2**63


class LockRequest(NamedTuple):
    # Locks of `flock` and of `fcntl` don't exclude each other.
    by_flock: bool
    is_shared: bool
    span: range = range(END_OF_FILE)


class AwaitedFile(NamedTuple):
    descriptor: int | None = None
    reads: bool = True
    lock: LockRequest | None = None
    # The `struct sockaddr` that it connects to.
    address: bytes = b""
    # The file that it is opening.
    path: str = ""
    # In its own PID namespace, or -1 for any child.
    child: int = 0


def awaited_in(call: SystemCall, read: ReadMemory) -> AwaitedFile | None:
    """None for a sleep, a futex, and a wait for any of several descriptors."""
    name, arguments, first = call.name, call.arguments, call.integer(0)
    if name in _INPUTS or name in _OUTPUTS:
        return AwaitedFile(first, reads=name in _INPUTS)
    match name:
        case "poll" | "ppoll" if 0 < call.integer(1) <= _MAX_POLLED:
            data = read(arguments[0], _POLLED.size * call.integer(1))
            entries = _POLLED.iter_unpack(data) if len(data) % _POLLED.size == 0 else ()
            return _only([(fd, bool(events & _POLLIN)) for fd, events, _ in entries if fd >= 0])
        case "select" | "pselect6" if 0 < first <= _SELECTED_BITS:
            sets = [int.from_bytes(read(address, (first + 7) // 8), "little") for address in arguments[1:3]]
            bits = sets[0] | sets[1]
            return AwaitedFile(bits.bit_length() - 1, reads=bool(sets[0])) if bits.bit_count() == 1 else None
        case "connect":
            return AwaitedFile(
                first, reads=False, address=read(arguments[1], min(call.integer(2), _MAX_PATH))
            )
        case "flock":
            return AwaitedFile(
                first, lock=LockRequest(by_flock=True, is_shared=bool(arguments[1] & _LOCK_SH))
            )
        case "fcntl" if call.integer(1) in (_F_SETLKW, _F_OFD_SETLKW):
            return AwaitedFile(first, lock=_record_lock(read(arguments[2], _FLOCK.size)))
        case "openat":
            return AwaitedFile(
                path=read(arguments[1], _MAX_PATH).partition(b"\0")[0].decode(errors="replace")
            )
        case "wait4":
            return AwaitedFile(child=first if first > 0 else -1)
        case "waitid":
            return AwaitedFile(child=call.integer(1) if first == _P_PID else -1)
    return None


def _only(polled: list[tuple[int, bool]]) -> AwaitedFile | None:
    return AwaitedFile(*polled[0]) if len({descriptor for descriptor, _ in polled}) == 1 else None


def _record_lock(data: bytes) -> LockRequest:
    kind, whence, start, length = _FLOCK.unpack(data.ljust(_FLOCK.size, b"\0"))
    # Without an absolute start the span is unknown, and an empty one matches no holder.
    span = range(start, start + length if length else END_OF_FILE) if whence == 0 else range(0)
    return LockRequest(by_flock=False, is_shared=kind == _F_RDLCK, span=span)
