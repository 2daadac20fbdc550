"""Answers a reader's questions about libraries, until its standard input closes."""

import ctypes
import json
import os
import socket
import struct
from contextlib import suppress

from fleetprof.common.linux import set_process_name
from fleetprof.profile.frames.symbol_names import readable_name
from fleetprof_workers.probe.linux import privileges
from fleetprof_workers.probe.native.tables import libdw
from fleetprof_workers.probe.native.tables.messages import (
    MAX_MESSAGE_BYTES,
    LibraryRequest,
    SiteFacts,
    SiteRequest,
)
from fleetprof_workers.probe.native.tables.symbols import LibraryFile

_NOBODY = 65534
_MALFORMED = (ValueError, struct.error, OSError, MemoryError)


class _Libraries:
    def __init__(self, dw: ctypes.CDLL | None) -> None:
        self._dw = dw
        self._numbers: dict[tuple[object, ...], int] = {}
        self._tables: list[tuple[LibraryFile, libdw.FrameTable | None]] = []

    def open(self, request: LibraryRequest, fd: int) -> int | None:
        number = None
        with suppress(*_MALFORMED):
            file, found = LibraryFile(fd, request["loaded_at"]), os.fstat(fd)
            # A stripped copy has the same build id.
            build = file.build_id or (found.st_dev, found.st_ino, found.st_ctime_ns)
            number = self._numbers.setdefault((request["uid"], build, found.st_size), len(self._tables))
            if number == len(self._tables):
                self._tables.append((file, libdw.FrameTable(self._dw, fd) if self._dw else None))
                return number
        os.close(fd)
        return number

    def facts(self, request: SiteRequest) -> SiteFacts:
        (file, frames), facts = self._tables[request["library"]], SiteFacts()
        with suppress(*_MALFORMED):
            address = file.address_of(request["offset"])
            facts = frames.facts_at(address) if frames else facts
            if symbol := file.symbol_at(address):
                facts.update({"name": readable_name(symbol[0]), "distance": address - symbol[1]})
        return facts


def _confine() -> None:
    try:
        privileges.drop_privileges(_NOBODY, _NOBODY, [])
    except OSError:
        # We may not change our user, or our user namespace has no other.
        privileges.drop_privileges(os.geteuid(), os.getegid(), [])
    privileges.allow_only_harmless_calls()


def main(reader: socket.socket) -> None:
    set_process_name("fp-symbols")
    dw = libdw.load()
    libraries = _Libraries(dw)
    _confine()
    reader.send(json.dumps("" if dw else "libdw is not installed there").encode())
    while True:
        packet, fds, _, _ = socket.recv_fds(reader, MAX_MESSAGE_BYTES, 1)
        if not packet:
            return
        request = json.loads(packet)
        reader.send(json.dumps(libraries.open(request, *fds) if fds else libraries.facts(request)).encode())


if __name__ == "__main__":
    with suppress(ConnectionError):
        main(socket.socket(fileno=0))
    os._exit(0)
