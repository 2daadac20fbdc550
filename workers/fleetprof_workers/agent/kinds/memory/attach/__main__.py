"""Takes its orders as JSON in its argument, and prints its outcome as JSON.

The outcome's `cause` is `entered`, that of a failure, or `none_safe` or `none_asleep`: no thread could be
borrowed, so nothing was done.
"""

import json
import os
import signal
import sys
import time
from contextlib import closing
from typing import Any

from fleetprof_workers.agent.kinds.memory.attach import safe_points
from fleetprof_workers.agent.kinds.memory.attach.calls import Borrowed, Refused
from fleetprof_workers.agent.kinds.memory.attach.gdb import CallStuck, Gdb, GdbError
from fleetprof_workers.agent.linux.address_space import AddressSpace

_LOOKS = 6
# The target runs for at least this long between looks, and for three times as long as it was paused.
_REST_SECONDS = 0.02


class Attempt:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._pid: int = orders["pid"]
        self._stop_wanted = False
        self.paused_seconds = 0.0
        self.only_sleepers = False
        # A signal never cuts a look short: the target is whole only between them.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._want_stop)

    def _want_stop(self, *_: object) -> None:
        self._stop_wanted = True

    def run(self) -> bool:
        with closing(Gdb(self._orders["gdb"], self._pid)) as gdb:
            for _ in range(_LOOKS):
                if self._stop_wanted:
                    break
                before = self.paused_seconds
                with closing(AddressSpace(self._pid)) as memory:
                    if self._look(gdb, memory):
                        return True
                time.sleep(max(_REST_SECONDS, 3 * (self.paused_seconds - before)))
        return False

    def _look(self, gdb: Gdb, memory: AddressSpace) -> bool:
        states = safe_points.thread_states(self._pid)
        # gdb would stop the other threads, and then wait for one that is stuck in the kernel.
        if {"D", "T", "t"} & set(states.values()) or not self._is_the_target():
            return False
        slept = safe_points.sleepers(self._pid, states)
        began = time.monotonic()
        gdb.attach()
        try:
            numbers = gdb.threads()
            gdb.try_vector_registers()
            self.only_sleepers = gdb.loses_vector_registers
            tids = [tid for tid in states if tid in numbers]
            tid = safe_points.choose(memory, tids, slept, only_sleepers=self.only_sleepers)
            if tid is None:
                return False
            gdb.select(tid, numbers[tid])
            self._enter(Borrowed(gdb, memory))
            return True
        finally:
            gdb.detach()
            self.paused_seconds += time.monotonic() - began

    def _is_the_target(self) -> bool:
        with open(f"/proc/{self._pid}/stat", errors="replace") as file:
            return bool(int(file.read().rpartition(") ")[2].split()[19]) == self._orders["start_ticks"])

    def _enter(self, thread: Borrowed) -> None:
        content = os.pread(int(os.environ["CONTENT_FD"]), 2**24, 0)
        with thread.undisturbed():
            if port := self._orders["port"]:
                thread.start_client(content, port, self._orders["visible_pid"])
            else:
                thread.queue_source(content)


def main() -> None:
    attempt = Attempt(json.loads(sys.argv[1]))
    try:
        entered = attempt.run()
        cause, text = "entered" if entered else "none_asleep" if attempt.only_sleepers else "none_safe", ""
    except Refused as refusal:
        cause, text = refusal.cause, refusal.text
    except CallStuck as error:
        cause, text = "stuck", str(error)
    except PermissionError as error:
        cause, text = "denied", str(error)
    except (GdbError, OSError) as error:
        cause, text = "denied" if "Operation not permitted" in str(error) else "failed", str(error)
    print(json.dumps({"cause": cause, "text": text, "paused_seconds": attempt.paused_seconds}))


main()
