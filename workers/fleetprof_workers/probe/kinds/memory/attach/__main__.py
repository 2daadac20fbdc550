"""Takes a request as JSON in its argument, and prints the outcome as JSON.

The outcome's `cause` is `injected`, the cause of a failure, or `none_safe` or `none_asleep`. The last two
mean that no thread was at a safe point, so the target is unchanged.
"""

import json
import os
import signal
import sys
import time
from contextlib import closing
from typing import Any

from fleetprof_workers.probe.kinds.memory.attach import safe_points
from fleetprof_workers.probe.kinds.memory.attach.calls import LoadError, RemoteCalls
from fleetprof_workers.probe.kinds.memory.attach.gdb import CallStuck, Gdb, GdbError
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace

_ATTEMPTS = 6
# Between attempts, the target runs for at least this long, and for three times as long as it was paused.
_RETRY_SECONDS = 0.02


class Injector:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._pid: int = request["pid"]
        self._stop_requested = False
        self.paused_seconds = 0.0
        # A signal takes effect only between attempts. During one, the target's registers may be modified.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._request_stop)

    def _request_stop(self, *_: object) -> None:
        self._stop_requested = True

    def run(self) -> str:
        with closing(Gdb(self._request["gdb"], self._pid)) as gdb:
            for _ in range(_ATTEMPTS):
                if self._stop_requested:
                    break
                before = self.paused_seconds
                with closing(AddressSpace(self._pid)) as memory:
                    if self._try_once(gdb, memory):
                        return "injected"
                time.sleep(max(_RETRY_SECONDS, 3 * (self.paused_seconds - before)))
            return "none_asleep" if gdb.loses_vector_registers else "none_safe"

    def _try_once(self, gdb: Gdb, memory: AddressSpace) -> bool:
        states = safe_points.thread_states(self._pid)
        # If a thread is stopped or stuck in the kernel, gdb would stop the others and then wait for it.
        if {"D", "T", "t"} & set(states.values()) or not self._is_the_target():
            return False
        sleepers = safe_points.sleepers(self._pid, states)
        began = time.monotonic()
        gdb.attach()
        try:
            numbers = gdb.threads()
            gdb.try_vector_registers()
            tids = [tid for tid in states if tid in numbers]
            tid = safe_points.choose(memory, tids, sleepers, only_sleepers=gdb.loses_vector_registers)
            if tid is None:
                return False
            gdb.select(tid, numbers[tid])
            self._inject(RemoteCalls(gdb, memory))
            return True
        finally:
            gdb.detach()
            self.paused_seconds += time.monotonic() - began

    def _is_the_target(self) -> bool:
        """False if the target has exited, or its pid has been reused."""
        stat = procfs.stat(self._pid)
        return stat is not None and stat.start_ticks == self._request["start_ticks"]

    def _inject(self, calls: RemoteCalls) -> None:
        content = os.pread(int(os.environ["CONTENT_FD"]), 2**24, 0)
        with calls.preserving_state():
            if port := self._request["port"]:
                calls.start_client(content, port, self._request["visible_pid"])
            else:
                calls.queue_source(content)


def main() -> None:
    injector = Injector(json.loads(sys.argv[1]))
    try:
        cause, text = injector.run(), ""
    except LoadError as error:
        cause, text = "cannot_load", str(error)
    except CallStuck as error:
        cause, text = "stuck", str(error)
    except PermissionError as error:
        cause, text = "denied", str(error)
    except (GdbError, OSError) as error:
        cause, text = "denied" if "Operation not permitted" in str(error) else "failed", str(error)
    print(json.dumps({"cause": cause, "text": text, "paused_seconds": injector.paused_seconds}))


main()
