"""The slow part of labelling a wait: a socket's address, and the process at the other end."""

import time
from collections import defaultdict
from dataclasses import dataclass

from fleetprof_workers.probe.cpython.calls.statements import RunningStatement
from fleetprof_workers.probe.linux import connections, other_ends, procfs, sockets
from fleetprof_workers.probe.linux.awaited import AwaitedFile
from fleetprof_workers.probe.linux.system_calls import SystemCall
from fleetprof_workers.probe.samplers.builtin.reader.messages import LabelFields

# After a look-up we rest for this many times the CPU time that it took: in a capture, and in a recorder.
_REST_RATIO, _RECORDER_REST_RATIO = 15, 500
_MAX_KNOWN, _MAX_PENDING = 4096, 2048
# Each search reads the open files of other processes.
_MAX_SEARCHES = 4
_DNS_PORT = 53
_NOTHING = AwaitedFile()


@dataclass(eq=False, slots=True)
class ObservedWait:
    labels: LabelFields
    statement: RunningStatement | None
    awaited: AwaitedFile = _NOTHING
    # Of its descriptor.
    link: str = ""
    protocol: str = ""
    # None for a task.
    call: SystemCall | None = None
    awaits_reply: bool = False
    # Its labels will be completed by the next `resolve`.
    is_pending: bool = False


class Peers:
    """A recorder serves many processes at once, so it never searches through other processes."""

    def __init__(self, pid: int, *, is_recorder: bool) -> None:
        self._pid, self._is_recorder = pid, is_recorder
        # By link. A connection's ends never change, but a lock's holder does.
        self._known: dict[str, LabelFields] = {}
        self._pending: list[ObservedWait] = []
        self._rests_until = 0.0

    def add(self, wait: ObservedWait) -> None:
        if (known := self._known.get(wait.link)) is not None:
            wait.labels.update(known)
        elif len(self._pending) < _MAX_PENDING:
            wait.is_pending = True
            self._pending.append(wait)

    @property
    def is_due(self) -> bool:
        return bool(self._pending) and time.monotonic() >= self._rests_until

    def resolve(self) -> None:
        """It takes milliseconds, so don't call it on a borrowed core."""
        began, pending, self._pending = time.thread_time(), self._pending, []
        if len(self._known) > _MAX_KNOWN:
            self._known.clear()
        by_protocol: dict[str, list[ObservedWait]] = defaultdict(list)
        by_file: dict[object, list[ObservedWait]] = defaultdict(list)
        for wait in pending:
            wait.is_pending = False
            if connections.is_internet(wait.protocol):
                by_protocol[wait.protocol].append(wait)
            else:
                by_file[wait.link or wait.labels["peer"], wait.awaited.lock].append(wait)
        for protocol, waits in by_protocol.items():
            self._add_addresses(protocol, waits)
        for number, waits in enumerate(sorted(by_file.values(), key=len, reverse=True)):
            found = self._other_end(waits[-1], may_search=number < _MAX_SEARCHES and not self._is_recorder)
            for wait in waits:
                wait.labels.update(found)
        ratio = _RECORDER_REST_RATIO if self._is_recorder else _REST_RATIO
        self._rests_until = time.monotonic() + ratio * (time.thread_time() - began)

    def _add_addresses(self, protocol: str, waits: list[ObservedWait]) -> None:
        found = connections.connections(self._pid, protocol, {sockets.inode_of(wait.link) for wait in waits})
        for wait in waits:
            if not (connection := found.get(sockets.inode_of(wait.link))):
                self._known[wait.link] = LabelFields()
                continue
            labels = LabelFields(peer=connections.endpoint(connection.address, connection.port))
            if connection.is_incoming:
                # A client's port is new with each connection, so time would never add up by it.
                labels = LabelFields(wait="client", peer=connection.address)
            elif connection.is_connecting:
                labels["wait"] = "connect"
            elif connection.port == _DNS_PORT:
                labels["wait"] = "name_server"
            wait.labels.update(labels)
            if not connection.is_connecting:
                self._known[wait.link] = labels

    def _other_end(self, wait: ObservedWait, *, may_search: bool) -> LabelFields:
        pid, labels, other = self._pid, LabelFields(), 0
        if wait.labels["wait"] == "file_lock":
            lock = wait.awaited.lock
            descriptor = wait.awaited.descriptor if lock else None
            holder = may_search and other_ends.lock_holder(pid, wait.labels["peer"], descriptor, lock)
            return process_labels(holder)
        if wait.labels["wait"] == "pipe":
            other = may_search and other_ends.pipe_end(pid, wait.link, reads=wait.awaited.reads)
        elif peer := sockets.unix_peer(wait.link):
            other = may_search and other_ends.socket_end(pid, peer)
            if path := sockets.unix_path(peer):
                labels["peer"] = path
            elif path := sockets.unix_path(wait.link):
                labels = LabelFields(wait="client", peer=path)
        labels.update(process_labels(other))
        if may_search or self._is_recorder:
            self._known[wait.link] = labels
        return labels


def process_labels(pid: int) -> LabelFields:
    stat = procfs.stat(pid) if pid else None
    return LabelFields(peer_pid=pid, program=stat.name) if stat else LabelFields()
