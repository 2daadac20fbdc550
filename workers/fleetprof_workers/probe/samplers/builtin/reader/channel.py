"""A reader's two sockets to the agent. Jobs and updates arrive as packets, and replies leave as lines."""

import json
import select
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fleetprof_workers.probe.linux.ptrace import Tracer

_MAX_PACKET_BYTES = 2**16


class AgentChannel:
    def __init__(self, control: socket.socket, output: socket.socket, tracer: Tracer) -> None:
        self._control, self._output, self._tracer = control, output, tracer
        self._unsent = b""
        # They have input when a packet has arrived.
        self.descriptors = [control.fileno()]

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    def receive(self) -> tuple[Any, list[int]]:
        """The next packet, or None if the agent has gone, and the descriptors that came with it."""
        packet, descriptors, _, _ = socket.recv_fds(self._control, _MAX_PACKET_BYTES, 1)
        return json.loads(packet) if packet else None, descriptors

    def wait(self, seconds: float, *, writable: bool = False) -> bool:
        """Whether a packet has arrived. It may return early."""
        # One report can be larger than the socket's buffer. The rest must not pile up until the next.
        if self._unsent and not writable:
            self.send_some()
        if self._tracer.pending:
            self._tracer.release_pending(min(seconds, 0.01))
            seconds = 0
        # Unlike poll, select has a timeout finer than a millisecond. Our sockets have low numbers.
        waits = ([], [self._output.fileno()]) if writable else (self.descriptors, [])
        return bool(select.select(*waits, [], max(seconds, 0))[0])

    def send(self, message: Mapping[str, Any]) -> None:
        """Never blocks: a frozen agent must not hold up the ticks or the deadline."""
        self.queue(message)
        self.send_some()

    def queue(self, message: Mapping[str, Any]) -> None:
        self._unsent += json.dumps(message, separators=(",", ":")).encode() + b"\n"

    def send_some(self) -> None:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[self._output.send(self._unsent, socket.MSG_DONTWAIT) :]

    def send_rest(self) -> None:
        while self._unsent:
            self.wait(1.0, writable=True)
            self.send_some()
