"""Answers the command line's requests. `fleetprof.model.probe` describes the lines."""

import asyncio
import base64
import json
import logging
import signal
import sys
import threading
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from queue import SimpleQueue
from typing import Any

from fleetprof.common.errors import FleetprofError
from fleetprof.common.masking.fields import mask_model
from fleetprof.model.kinds import DUMP_KINDS, KINDS, TRACED_KINDS
from fleetprof.model.probe import (
    PROFILE_PART,
    SILENCE_SECONDS,
    CaptureReply,
    Check,
    Greeting,
    NodeListing,
    ProbeOptions,
)
from fleetprof.model.selection import Term
from fleetprof_workers.probe import captures
from fleetprof_workers.probe.capture.context import DUMPS_AT_ONCE, Capture, NodeResources
from fleetprof_workers.probe.capture.locks import Stopped
from fleetprof_workers.probe.discovery import Discovery, denied_process
from fleetprof_workers.probe.headroom import shortage_for_readers
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import is_denied
from fleetprof_workers.probe.samplers.selection import Samplers
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.supervised.fork_server import ForkServer, is_bundled

# The user waits for the capture, and can end it.
_MAX_DURATION = 86400.0


def serve(readers: ForkServer) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    asyncio.run(ProbeServer(readers).run())


class ProbeServer:
    def __init__(self, readers: ForkServer) -> None:
        self._readers = readers
        self._stops: set[asyncio.Event] = set()
        self._replies: SimpleQueue[bytes] = SimpleQueue()

    async def run(self) -> None:
        """Threads do the reading and writing, because the input may be any kind of file, and is buffered."""
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            with suppress(OSError):
                for line in sys.stdin.buffer:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, lines.put_nowait, b"")
        for work in (read, self._write):
            threading.Thread(target=work, daemon=True).start()
        self._reply(0, Greeting(python=sys.executable))
        tasks: set[asyncio.Task[None]] = set()
        # Silence ends it too, since a lost connection may never close.
        with suppress(asyncio.TimeoutError):
            while (line := await asyncio.wait_for(lines.get(), SILENCE_SECONDS)).endswith(b"\n"):
                task = asyncio.create_task(self._handle(**json.loads(line)))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
        # Each capture lets go of its target before we exit. Our children exit when their sockets close.
        await asyncio.sleep(0)
        await self._cancel()
        await asyncio.gather(*tasks)

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                sys.stdout.buffer.write(self._replies.get())
                sys.stdout.buffer.flush()

    def _reply(self, id: int, reply: object) -> None:
        self._replies.put(b"%d %s\n" % (id, _as_json(reply)))

    async def _handle(self, id: int, action: str, **arguments: Any) -> None:
        actions: dict[str, Callable[..., Awaitable[object]]] = {
            "set_up": self._set_up,
            "ping": self._ping,
            "list": self._list,
            "capture": self._capture,
            "cancel": self._cancel,
            "diagnose": self._diagnose,
        }
        try:
            self._reply(id, await actions[action](**arguments))
        except Exception as error:
            self._reply(id, {"failure": captures.problem_of(error)})

    async def _set_up(self, node_id: str, labels: dict[str, str]) -> None:
        """The first request."""
        kinds = [kind for kind in KINDS if not (kind in TRACED_KINDS and is_bundled())]
        settings = ProbeSettings(node_id=node_id, labels=labels, kinds=kinds, max_duration=_MAX_DURATION)
        self._node, self._discovery = NodeResources(settings), Discovery(settings)
        self._samplers = Samplers(self._node, self._readers)

    async def _ping(self) -> None:
        """Its reply shows that the connection is alive."""

    async def _cancel(self) -> None:
        for stop in self._stops:
            stop.set()

    async def _list(self, terms: list[tuple[str, str]], measure_cpu: bool) -> NodeListing:
        listing = await self._discovery.list_processes(
            [Term(*term) for term in terms], measure_cpu=measure_cpu
        )
        listing.processes = [
            each for each in listing.processes if each.labels.get("role") != "fleetprof-probe"
        ]
        # Under Yama a process can be listed, and still not be read.
        denied = (denied_process(each.pid, each.command) for each in listing.processes if is_denied(each.pid))
        listing.denied += filter(None, denied)
        return mask_model(listing, self._node.settings.labels)

    async def _diagnose(self, pid: int) -> list[Check]:
        from fleetprof_workers.probe.doctor import diagnose

        return mask_model(await diagnose(self._node, self._samplers, pid))

    async def _capture(
        self, pid: int, process_key: str, options: Any, in_batch: bool, peers: int
    ) -> CaptureReply:
        """`peers` counts the captures that are being asked of this probe together."""
        reply, capture, stop = CaptureReply(), None, asyncio.Event()

        def why_stopped() -> str:
            reply.cancelled = True
            return "The capture was cancelled"

        self._stops.add(stop)
        try:
            settings, asked = self._node.settings, ProbeOptions(**options)
            at_once = min(peers, DUMPS_AT_ONCE if asked.kind in DUMP_KINDS else settings.max_captures)
            if problem := shortage_for_readers(at_once):
                raise FleetprofError(**problem)
            target = checks.admit(settings, pid, process_key=process_key)
            capture = Capture(node=self._node, target=target, options=asked, in_batch=in_batch, stop=stop)
            await captures.take(capture, self._samplers, captures.method_of(asked.kind), why_stopped)
            parts = await asyncio.to_thread(_parts_of, capture)
        except Stopped:
            reply.cancelled, parts = True, {}
        except Exception as error:
            reply.error, parts = captures.problem_of(error), {}
        finally:
            self._stops.discard(stop)
        if capture:
            captures.describe(capture, reply)
        return replace(mask_model(reply, settings.labels), parts=parts)


def _parts_of(capture: Capture) -> dict[str, str]:
    captures.mask_profile(capture)
    parts = {PROFILE_PART: _as_json(capture.profile), **capture.attachments}
    return {name: base64.b64encode(zlib.compress(part, 1)).decode() for name, part in parts.items()}


def _as_json(data: object) -> bytes:
    def plain(value: Any) -> object:
        return value.isoformat() if isinstance(value, datetime) else vars(value)

    return json.dumps(data, default=plain, separators=(",", ":")).encode()
