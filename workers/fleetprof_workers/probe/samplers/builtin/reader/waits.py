"""What a thread or a task waits for outside its process, from its system call and its library calls."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from fleetprof_workers.probe.cpython.calls.reader import CallFacts, CallReader
from fleetprof_workers.probe.cpython.calls.statements import RunningStatement
from fleetprof_workers.probe.cpython.code import Read
from fleetprof_workers.probe.cpython.gil import runs_python
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.stacks import StackCopy
from fleetprof_workers.probe.cpython.tasks.model import Task
from fleetprof_workers.probe.cpython.variables import LiveFrame
from fleetprof_workers.probe.linux import connections, other_ends, procfs
from fleetprof_workers.probe.linux.awaited import AwaitedFile, awaited_in
from fleetprof_workers.probe.linux.system_calls import SystemCall, parse_call
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import LabelFields
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait, Peers, process_labels
from fleetprof_workers.probe.samplers.builtin.reader.ranks import has_device, has_torch
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread, ThreadReading

_STREAMS = {0: "stdin", 1: "stdout", 2: "stderr"}
# In these a thread waits for a lock, the GIL, or an event loop's many sockets.
_UNLABELLED_CALLS = ("futex", "epoll_wait", "epoll_pwait", "accept", "accept4")
_TORCH_WAITS = re.compile(r"/torch/(autograd|distributed|nn/parallel)/")
_SLEEPS = ("nanosleep", "clock_nanosleep", "select", "pselect6")


class WaitReader:
    """Its methods do only what is quick. `peers.resolve` then completes what they have returned."""

    def __init__(self, process: InspectedProcess, *, is_recorder: bool = False) -> None:
        self._process, self._calls = process, CallReader(process.variables)
        self.peers = Peers(process.pid, is_recorder=is_recorder)
        self._has_torch, self._has_device = has_torch(process), has_device(process)

    def may_run_sqlite(self, thread: InspectedThread) -> bool:
        return self._process.has_sqlite and not runs_python(self._process.objects, thread.states[-1])

    def of_thread(self, thread: InspectedThread, reading: ThreadReading) -> ObservedWait | None:
        """Call it just after the reading."""
        if not reading.copies:
            return None
        with suppress(BadRead):
            if reading.position.state != "R":
                return self._of_sleeper(thread, reading)
            if not reading.statement and self.may_run_sqlite(thread):
                frames = self._process.stacks.live_frames(reading.copies[-1])
                facts = self._calls.facts_of(frames, reading.copies[-1].read)
                # A variable of a thread that has moved on may have been freed, and its memory used again.
                if facts.statement and self.may_run_sqlite(thread):
                    statement = self._statement(facts, frames, reading.copies[-1].read)
                    return ObservedWait(LabelFields(statement=facts.statement), statement)
        return None

    def _of_sleeper(self, thread: InspectedThread, reading: ThreadReading) -> ObservedWait | None:
        call, copy = parse_call(thread.system_call()), reading.copies[-1]
        if call and call.arguments and self._has_torch and self._awaits_ranks(call, copy):
            return ObservedWait(LabelFields(awaits_ranks=True), None)
        if not (call and call.arguments) or call.name in _UNLABELLED_CALLS:
            return None
        awaited = awaited_in(call, self._process.memory.read) or AwaitedFile()
        link, protocol = self._open_file(awaited.descriptor)
        if thread.schedstat() != reading.position.schedstat:
            return None
        frames = self._process.stacks.live_frames(copy)
        facts = self._calls.facts_of(frames, copy.read)
        wait = ObservedWait(
            LabelFields(),
            self._statement(facts, frames, copy.read),
            awaited,
            link,
            protocol,
            call,
            facts.awaits_reply,
        )
        return self._labelled(wait, facts, call)

    def _awaits_ranks(self, call: SystemCall, copy: StackCopy) -> bool:
        """OpenMP's waits are on a plain futex. With a GPU, a backward pass also waits for its own threads."""
        is_gil = any(call.arguments[0] in each for each in self._process.gil_addresses)
        frames = self._process.stacks.live_frames(copy) if call.is_condition_wait and not is_gil else []
        found = _TORCH_WAITS.search(frames[-1][1].file) if frames else None
        return bool(found and not (found[1] == "autograd" and self._has_device))

    def of_task(self, task: Task) -> ObservedWait | None:
        frames = task.live_frames
        read_frame = partial(read, self._process.objects.memory)
        facts = self._calls.facts_of(frames, read_frame, is_task=True)
        link, protocol = self._open_file(facts.descriptor)
        awaited = AwaitedFile(facts.descriptor, reads=task.steps[-1].name not in ("drain", "_drain_helper"))
        wait = ObservedWait(
            LabelFields(),
            self._statement(facts, frames, read_frame),
            awaited,
            link,
            protocol,
            None,
            facts.awaits_reply,
        )
        return self._labelled(wait, facts, None)

    def _statement(
        self, facts: CallFacts, frames: Sequence[LiveFrame], read_frame: Read
    ) -> RunningStatement | None:
        return (
            self._process.copier.statements.at(facts.statement, frames, read_frame)
            if facts.statement
            else None
        )

    def _open_file(self, descriptor: int | None) -> tuple[str, str]:
        """Its link in /proc, and its protocol if it is a socket."""
        if descriptor is None:
            return "", ""
        link = procfs.link(self._process.pid, descriptor)
        return link, connections.protocol_of(self._process.pid, descriptor) if link[:7] == "socket:" else ""

    def _labelled(self, wait: ObservedWait, facts: CallFacts, call: SystemCall | None) -> ObservedWait | None:
        labels, awaited, link = wait.labels, wait.awaited, wait.link
        if facts.statement:
            labels["statement"] = facts.statement
        if facts.lookup:
            labels.update({"wait": "name_lookup", "peer": facts.lookup})
        elif facts.child or awaited.child:
            labels["wait"] = "child"
            labels.update(
                process_labels(other_ends.child_of(self._process.pid, facts.child or awaited.child))
            )
        elif awaited.lock or (facts.lock_file and (call is None or call.name in _SLEEPS)):
            labels.update({"wait": "file_lock", "peer": link if awaited.lock else facts.lock_file})
            self.peers.add(wait)
        elif awaited.address:
            labels.update({"wait": "connect", "peer": connections.sockaddr_text(awaited.address)})
        elif connections.is_internet(wait.protocol):
            labels["wait"] = "connect" if facts.connects else "socket"
            self.peers.add(wait)
        elif wait.protocol.startswith("UNIX"):
            labels.update({"wait": "unix_socket", "peer": facts.host if facts.host[:1] == "/" else ""})
            self.peers.add(wait)
        elif link.startswith("pipe:"):
            labels.update({"wait": "pipe", "peer": _STREAMS.get(awaited.descriptor, "")})  # type: ignore[arg-type]
            self.peers.add(wait)
        elif awaited.path or link.startswith("/"):
            labels.update({"wait": "file", "peer": awaited.path or link})
        elif facts.connects and facts.host:
            labels["wait"] = "connect"
        if facts.host[:1] not in ("", "/") and labels.get("wait") in ("socket", "connect"):
            labels["host"] = facts.host
        return wait if labels else None
