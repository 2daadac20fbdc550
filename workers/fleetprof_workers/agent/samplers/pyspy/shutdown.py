"""Makes py-spy exit promptly.

After SIGINT it sleeps through two more random intervals before it writes: 2 s on average at 1 Hz, and now and
then far longer. And while it waits for a stuck thread to stop, it doesn't notice SIGINT at all. Both waits
resume after a signal, so ptrace is used to make the call return. This touches py-spy alone, never the target.
"""

import asyncio
import ctypes
import errno
import os
import signal
import time
from contextlib import suppress

from fleetprof.common.linux import libc
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.pyspy.stalls import StallWatch
from fleetprof_workers.agent.supervised.runner import Child, first_of

# Registers and call numbers are those of x86-64.
SUPPORTED = os.uname().machine == "x86_64"
# What each call is made to return: nanosleep, clock_nanosleep and restart_syscall; wait4 and waitid.
_SLEEPS = dict.fromkeys((35, 230, 219), 0)
_ALL_WAITS = _SLEEPS | dict.fromkeys((61, 247), -errno.ECHILD)
_RESULT_REGISTER, _CALL_REGISTER = 80, 120
# What the kernel leaves as the result of a call that it means to resume.
_WILL_RESUME = (-512, -514, -516)
_PEEK, _POKE, _DETACH, _SEIZE, _INTERRUPT = 3, 6, 17, 0x4206, 0x4207
_WAIT_FOR_THREADS = 0x40000000
_FIRST_PAUSE_SECONDS = 0.002
_MAX_PAUSE_SECONDS = 0.1
# Longer than py-spy ordinarily takes to end.
_TICK_SECONDS = 0.1
_KILL_STUCK_SECONDS = 1.0

_ptrace = ctypes.CFUNCTYPE(*[ctypes.c_long] * 5)(("ptrace", libc))


async def finish(run: Child, stalls: StallWatch | None) -> None:
    """Stops a recording, and returns when py-spy has gone. `stalls` is given if it pauses its target."""
    run.stop()
    await run.stopping.wait()
    began, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    while run.pid:
        await first_of(run.done, timeout=pause)
        if run.done.is_set():
            break
        waited, pause = time.monotonic() - began, min(pause * 1.5, _MAX_PAUSE_SECONDS)
        stuck = stalls and (stalls.is_stuck or waited > _TICK_SECONDS) and stalls.check()
        waiting = _waiting_threads(run.pid, _ALL_WAITS if stuck else _SLEEPS) if SUPPORTED else []
        for tid in waiting:
            await asyncio.to_thread(_end_wait, tid, _ALL_WAITS if stuck else _SLEEPS)
        # If ptrace can't end the wait, kill py-spy and lose the recording, to release the target.
        if stuck and (not SUPPORTED or (waiting and waited > _KILL_STUCK_SECONDS)) and not run.done.is_set():
            with suppress(ProcessLookupError):
                os.kill(run.pid, signal.SIGKILL)
    await run.done.wait()


def _waiting_threads(pid: int, calls: dict[int, int]) -> list[int]:
    numbers = {str(call) for call in calls}
    return [
        tid
        for tid in procfs.thread_ids(pid)
        if tid != pid and procfs.read_text(f"/proc/{pid}/task/{tid}/syscall").partition(" ")[0] in numbers
    ]


def _end_wait(tid: int, calls: dict[int, int]) -> None:
    if _ptrace(_SEIZE, tid, 0, 0) != 0:
        return
    _ptrace(_INTERRUPT, tid, 0, 0)
    with suppress(ChildProcessError):
        _, status = os.waitpid(tid, _WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            return
        call, result = (_ptrace(_PEEK, tid, register, 0) for register in (_CALL_REGISTER, _RESULT_REGISTER))
        if call in calls and result in _WILL_RESUME:
            _ptrace(_POKE, tid, _RESULT_REGISTER, calls[call])
        # If a signal stopped it before we did, deliver that signal.
        _ptrace(_DETACH, tid, 0, 0 if status >> 16 else os.WSTOPSIG(status))
