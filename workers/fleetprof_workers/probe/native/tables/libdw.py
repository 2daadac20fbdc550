"""A file's call frame information, from libdw. It is given no way to look for other files."""

import ctypes
import glob
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import POINTER, byref, c_bool, c_int, c_size_t, c_uint8, c_uint64, c_void_p

from fleetprof.common.linux import libc
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.native.tables.messages import Operation, SiteFacts

_CURRENT_VERSION, _READ_MMAP = 1, 8


class _Op(ctypes.Structure):
    _fields_ = (("atom", c_uint8), ("number", ctypes.c_int64), ("number2", ctypes.c_int64), ("at", c_uint64))


def _candidates() -> Iterator[str]:
    """pystack's wheel brings a copy, so an installed fleetprof needs no system package."""
    for folder in sys.path:
        yield from glob.glob(f"{glob.escape(folder)}/pystack.libs/libdw-*")
    yield "libdw.so.1"


def load() -> ctypes.CDLL | None:
    for name in _candidates():
        with suppress(OSError):
            dw = ctypes.CDLL(name)
            dw.elf_version(_CURRENT_VERSION)
            dw.elf_begin.restype = dw.dwarf_getcfi_elf.restype = c_void_p
            return dw
    return None


class FrameTable:
    def __init__(self, dw: ctypes.CDLL, fd: int) -> None:
        """`fd` must stay open."""
        self._dw = dw
        self._table = c_void_p(dw.dwarf_getcfi_elf(c_void_p(dw.elf_begin(fd, _READ_MMAP, None))))

    def facts_at(self, address: int) -> SiteFacts:
        dw, frame = self._dw, c_void_p()
        if not self._table or dw.dwarf_cfi_addrframe(self._table, c_uint64(address), byref(frame)):
            return SiteFacts()
        ops, count, is_signal, room = POINTER(_Op)(), c_size_t(), c_bool(), (_Op * 3)()

        def operations(status: int) -> list[Operation]:
            return [] if status else [(op.atom, op.number, op.number2) for op in ops[: count.value]]

        dw.dwarf_frame_info(frame, None, None, byref(is_signal))
        facts = SiteFacts(frame=operations(dw.dwarf_frame_cfa(frame, byref(ops), byref(count))), saved=[])
        facts["is_signal"] = is_signal.value
        for register in (*arch.CALLEE_SAVED, arch.RETURN_ADDRESS):
            status = dw.dwarf_frame_register(frame, c_int(register), room, byref(ops), byref(count))
            if place := operations(status):
                facts["saved"].append((register, place))
        # For the return address, which came last: libdw gives no array if it is still in its register.
        facts["is_outermost"] = not count.value and (bool(ops) or not arch.IS_ARM)
        libc.free(frame)
        return facts if facts["frame"] else SiteFacts()
