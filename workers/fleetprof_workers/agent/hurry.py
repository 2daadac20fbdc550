"""Cutting py-spy's last sleeps short.

After SIGINT it sleeps through two more random intervals before it writes: 2 s on average at 1 Hz, and now and
then far longer. Its sleep resumes after a signal, so ptrace is used to make the call return. This touches
py-spy alone, never the target. Where it can't be done, the capture just ends later.
"""

import asyncio
import ctypes
import os
from contextlib import suppress

from fleetprof.linux import libc
from fleetprof_workers.agent import procfs
from fleetprof_workers.agent.runs import Run, first_of

# Registers and call numbers are those of x86-64.
SUPPORTED = os.uname().machine == "x86_64"
# nanosleep, clock_nanosleep and restart_syscall.
_SLEEPS = (35, 230, 219)
_RESULT_REGISTER, _CALL_REGISTER = 80, 120
# What the kernel leaves as the result of a sleep that it means to resume.
_WILL_RESUME = (-514, -516)
_PEEK, _POKE, _DETACH, _SEIZE, _INTERRUPT = 3, 6, 17, 0x4206, 0x4207
_WAIT_FOR_THREADS = 0x40000000
_FIRST_PAUSE_SECONDS = 0.002
_MAX_PAUSE_SECONDS = 0.1

_ptrace = ctypes.CFUNCTYPE(*[ctypes.c_long] * 5)(("ptrace", libc))


async def finish(run: Run) -> None:
    """Stops a recording, and returns when py-spy has written it and gone."""
    run.stop()
    await run.stopping.wait()
    pause = _FIRST_PAUSE_SECONDS
    while SUPPORTED and run.pid:
        await first_of(run.done, timeout=pause)
        if run.done.is_set():
            return
        for tid in procfs.thread_ids(run.pid):
            call = procfs.read_text(f"/proc/{run.pid}/task/{tid}/syscall").partition(" ")[0]
            if tid != run.pid and call.isdigit() and int(call) in _SLEEPS:
                await asyncio.to_thread(_end_sleep, tid)
        pause = min(pause * 1.5, _MAX_PAUSE_SECONDS)
    await run.done.wait()


def _end_sleep(tid: int) -> None:
    if _ptrace(_SEIZE, tid, 0, 0) != 0:
        return
    _ptrace(_INTERRUPT, tid, 0, 0)
    with suppress(ChildProcessError):
        _, status = os.waitpid(tid, _WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            return
        call, result = (_ptrace(_PEEK, tid, register, 0) for register in (_CALL_REGISTER, _RESULT_REGISTER))
        if call in _SLEEPS and result in _WILL_RESUME:
            _ptrace(_POKE, tid, _RESULT_REGISTER, 0)
        # If a signal stopped it before we did, it is still owed that signal.
        _ptrace(_DETACH, tid, 0, 0 if status >> 16 else os.WSTOPSIG(status))
