"""Finds children that are blocked on a pipe which their parent doesn't read, and who waits for them.

A pair of Unix sockets, which is what multiprocessing's `Pipe` is, counts as a pipe. Nothing is paused.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.probe.linux import procfs, sockets
from fleetprof_workers.probe.linux.system_calls import READS, WRITES, SystemCall, current_call, wait_of

_MAX_DESCENDANTS = 256
_MAX_THREADS = 64
# Twice what a pipe holds by default. If a thread has written more, the pipe may have been read before.
_UNREAD_BYTES = 2 * 65536
# After a wait shorter than this, a thread may well read the pipe and wait again.
_BRIEF_WAIT_SECONDS = 10.0
_P_PID, _P_PIDFD = 1, 3
_PIDFD_PID = re.compile(r"^Pid:\s*(\d+)", re.MULTILINE)


class Writer(NamedTuple):
    """Two readings are equal only if the writer hasn't run between them."""

    pid: int
    thread_id: int
    descriptor: int
    # As a link of /proc/PID/fd, for the end that should be read.
    pipe: str
    schedule: procfs.Schedule | None

    @property
    def may_have_been_read(self) -> bool:
        return procfs.transferred(self.pid, self.thread_id).written > _UNREAD_BYTES


def blocked_writers(pid: int) -> set[Writer]:
    """Descendants that are blocked writing to a pipe which the process has open for reading."""
    descendants = list(islice(procfs.descendants(pid), _MAX_DESCENDANTS))
    writers = {writer for child in descendants for writer in _writers(child)}
    if not writers:
        return writers
    # In a pipeline, the next program is the one that should read.
    unread = procfs.open_pipes(pid).readable - {procfs.link(child, 0) for child in descendants}
    return {writer for writer in writers if writer.pipe in unread}


def _writers(pid: int) -> Iterator[Writer]:
    for thread_id in procfs.thread_ids(pid)[:_MAX_THREADS]:
        if (call := current_call(pid, thread_id)) and call.name in WRITES:
            link = procfs.link(pid, call.integer(0))
            if pipe := link if link.startswith("pipe:") else sockets.unix_peer(link):
                yield Writer(pid, thread_id, call.integer(0), pipe, procfs.schedule(pid, thread_id))


def waiting_threads(
    pid: int, writers: Collection[Writer], *, asleep: set[int], awaiting_child: set[int]
) -> dict[int, Writer]:
    """By thread id, the writer that keeps that thread waiting. Nobody else must be able to read its pipe.

    `asleep` has the threads that have not woken since the writers were first seen. `awaiting_child` has those
    whose stacks show a wait for a child, which the kernel may see only as a sleep.
    """
    family = _Family(pid, writers)
    waiting = {}
    for thread_id in asleep | awaiting_child:
        awaited = family.awaited_by(thread_id, awaits_child=thread_id in awaiting_child)
        blockers = [next(filter(None, map(family.blocker_of, each)), None) for each in awaited]
        if blockers and (writer := blockers[0]) and all(blockers):
            waiting[thread_id] = writer
    is_unread = {writer: not family.may_read(writer, waiting) for writer in set(waiting.values())}
    return {thread_id: writer for thread_id, writer in waiting.items() if is_unread[writer]}


class _Family:
    """A process and its descendants, at one moment."""

    def __init__(self, pid: int, writers: Collection[Writer]) -> None:
        self._pid, self._writers = pid, sorted(writers, key=lambda writer: writer[:3])
        self._descendants = list(islice(procfs.descendants(pid), _MAX_DESCENDANTS))
        self._children: dict[int, list[int]] = defaultdict(list)
        for child in self._descendants:
            if (stat := procfs.stat(child)) and not stat.is_dead:
                self._children[stat.parent].append(child)
        self._pipes = cache(procfs.open_pipes)

    def awaited_by(self, thread_id: int, *, awaits_child: bool) -> list[list[int]]:
        """For each event that would end the thread's wait, the processes that the event depends on."""
        pid, call = self._pid, current_call(self._pid, thread_id)
        if call and call.name in ("wait4", "waitid"):
            return self._named_in(call)
        if call and call.name in READS + WRITES:
            return [self._at_other_end(call.integer(0))]
        if call and (wait := wait_of(pid, call)) and wait.descriptors:
            is_brief = wait.seconds is not None and wait.seconds < _BRIEF_WAIT_SECONDS
            if is_brief and any(writer.may_have_been_read for writer in self._writers):
                return []
            return [self._at_other_end(descriptor) for descriptor in wait.descriptors]
        if not awaits_child:
            return []
        # We can't tell which child it is, so every one that it may be has to be blocked.
        own = set(procfs.children_of_thread(pid, thread_id))
        children = [child for child in self._children[pid] if not self._only_reads_from_parent(child)]
        return [[child] for child in own.intersection(children) or children]

    def _named_in(self, call: SystemCall) -> list[list[int]]:
        children, wanted = self._children[self._pid], call.integer(0)
        if call.name == "waitid":
            if wanted == _P_PIDFD:
                return [self._at_other_end(call.integer(1))]
            wanted = call.integer(1) if wanted == _P_PID else 0
        if wanted > 0:
            return [[child for child in children if procfs.inner_id(child) == wanted]]
        return [[child] for child in children if not self._only_reads_from_parent(child)]

    def _at_other_end(self, descriptor: int) -> list[int]:
        link = procfs.link(self._pid, descriptor)
        if any(writer.pipe == link for writer in self._writers):
            return []
        if "pidfd" in link:
            info = procfs.read_text(f"/proc/{self._pid}/fdinfo/{descriptor}")
            return list(map(int, _PIDFD_PID.findall(info)))
        link = sockets.unix_peer(link) or link
        reads = procfs.is_readable(self._pid, descriptor)
        holders = [
            pid
            for pid in (self._pid, *self._descendants)
            if link in (self._pipes(pid).writable if reads else self._pipes(pid).readable)
        ]
        # A fork inherits pipes that the parent uses only within itself, as an event loop does.
        return [] if self._pid in holders else holders

    def _only_reads_from_parent(self, child: int) -> bool:
        """It only reads what the parent sends, as multiprocessing's resource tracker does."""
        call = current_call(child, child)
        if not (call and call.name in READS and len(procfs.thread_ids(child)) == 1):
            return False
        return procfs.link(child, call.integer(0)) in self._pipes(self._pid).writable

    def blocker_of(self, pid: int) -> Writer | None:
        """The writer because of which a process can't end."""
        for writer in self._writers:
            if writer.pid == pid:
                return writer
        for writer in self._writers:
            # The writers of a queue take turns under a lock, so only one of them is in `write`.
            if procfs.link(writer.pid, writer.descriptor) in self._pipes(pid).writable and _is_parked(pid):
                return writer
        # A shell or a fork server waits for its own children.
        blockers = list(map(self.blocker_of, self._children[pid]))
        return blockers[0] if blockers and all(blockers) else None

    def may_read(self, writer: Writer, waiting: Collection[int]) -> bool:
        """Whether a slow reader may exist. The kernel doesn't record who reads a pipe, or when."""
        holders = [child for child in self._descendants if writer.pipe in self._pipes(child).readable]
        if not all(map(self.blocker_of, holders)):
            return True
        pid, child = self._pid, procfs.stat(writer.pid)
        if child is None:
            return True
        above = self._child_above(writer.pid)
        for thread_id in set(procfs.thread_ids(pid)).difference(waiting):
            stat = procfs.stat(pid, thread_id)
            if not (stat and procfs.transferred(pid, thread_id).read) or _is_parked(pid, thread_id):
                continue
            # A pipe is usually read by the thread that started the child, or by one that was started for it.
            is_related = above in procfs.children_of_thread(pid, thread_id) or (
                thread_id != pid and stat.start_ticks >= child.start_ticks
            )
            if is_related or writer.may_have_been_read:
                return True
        return False

    def _child_above(self, pid: int) -> int:
        parents = {child: parent for parent, children in self._children.items() for child in children}
        while parents.get(pid, self._pid) != self._pid:
            pid = parents[pid]
        return pid


def _is_parked(pid: int, thread_id: int | None = None) -> bool:
    """Whether the thread, or else each thread, waits without a timer for a lock or a new connection."""
    calls = [current_call(pid, each) for each in ([thread_id] if thread_id else procfs.thread_ids(pid))]
    return all(call and (call.is_endless_futex or call.name.startswith("accept")) for call in calls)
