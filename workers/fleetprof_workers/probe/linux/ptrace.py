"""Stops one thread of another process for a moment. It never changes that thread's registers or memory."""

import ctypes
import os
import signal
import time
from contextlib import suppress

from fleetprof.common.linux import libc
from fleetprof_workers.probe import arch

_NT_PRSTATUS, _GET_REGISTERS, _DETACH, _SEIZE, _INTERRUPT = 1, 0x4204, 17, 0x4206, 0x4207
# __WCLONE as an int. It leaves out our own children, and a tracee counts whatever the flags.
_WAIT_FOR_THREADS = -0x80000000
# With WNOWAIT, a signal that stopped the thread stays with it, even if we are killed before we detach.
_POLL = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WAIT_FOR_THREADS
# A thread on another core stops within microseconds, sooner than a sleeping tracer would wake.
_SPIN_SECONDS = 150e-6
_STOP_SECONDS = 0.02
WATCHDOG_SECONDS = 0.5

_ptrace = libc.ptrace
_ptrace.argtypes = [ctypes.c_long] * 4
_ptrace.restype = ctypes.c_long


class _Watchdog:
    """A kernel timer that kills this process, and so detaches its tracees. It works while we are frozen."""

    def __init__(self) -> None:
        # struct sigevent: a value of two ints, the signal, and SIGEV_SIGNAL.
        event = (ctypes.c_int * 16)(0, 0, signal.SIGKILL, 0)
        self._timer = ctypes.c_void_p()
        # Before glibc 2.34 the timer functions are in librt.
        library = libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1", use_errno=True)
        if library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "timer_create failed")
        self._set_time = library.timer_settime
        self._armed = (ctypes.c_long * 4)(0, 0, 0, int(WATCHDOG_SECONDS * 1e9))
        self._disarmed = (ctypes.c_long * 4)()

    def set(self, *, armed: bool) -> None:
        self._set_time(self._timer, 0, self._armed if armed else self._disarmed, None)


class Tracer:
    """For a process with one thread."""

    def __init__(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        self._watchdog = _Watchdog()
        # Threads that were told to stop and haven't yet, because they are in a long system call.
        self.pending: set[int] = set()
        self._held, self._began_at = (0, 0), 0.0

    def stop(self, thread_id: int) -> bool:
        """False if it has exited, or didn't stop in time. Raises PermissionError if it has another tracer."""
        if thread_id in self.pending:
            return False
        self._watchdog.set(armed=True)
        if _ptrace(_SEIZE, thread_id, 0, 0):
            number = ctypes.get_errno()
            self._watchdog.set(armed=bool(self.pending))
            with suppress(ProcessLookupError):
                raise OSError(number, os.strerror(number))
            return False
        self.pending.add(thread_id)
        # A signal may have stopped it already. This first poll also warms the caches for the next.
        self._began_at, stopped = time.monotonic(), self._poll()
        if stopped is None or stopped[0] != thread_id:
            self._began_at = time.monotonic()
            _ptrace(_INTERRUPT, thread_id, 0, 0)
        while not (stopped and stopped[0] == thread_id):
            waited = time.monotonic() - self._began_at
            if stopped:
                self._detach(*stopped)
            elif waited >= _STOP_SECONDS or thread_id not in self.pending:
                self._watchdog.set(armed=bool(self.pending))
                return False
            elif waited > _SPIN_SECONDS:
                signal.sigtimedwait([signal.SIGCHLD], _STOP_SECONDS - waited)
            stopped = self._poll()
        self._held = stopped
        return True

    def registers(self) -> dict[int, int]:
        """Of the thread that `stop` stopped. Empty if it has been killed."""
        words = (ctypes.c_uint64 * len(arch.PTRACE_REGISTERS))()
        place = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
        if _ptrace(_GET_REGISTERS, self._held[0], _NT_PRSTATUS, ctypes.addressof(place)):
            return {}
        return {
            name: word for name, word in zip(arch.PTRACE_REGISTERS, words, strict=True) if name is not None
        }

    def resume(self) -> float:
        """Resumes the thread that `stop` stopped. Returns the seconds since the order to stop."""
        # Not measured after detaching, since the thread may then take our core.
        seconds = time.monotonic() - self._began_at
        self._detach(*self._held)
        self._watchdog.set(armed=bool(self.pending))
        return seconds

    def release_pending(self, seconds: float) -> None:
        """Waits at most that long for the pending threads, and resumes each as soon as it stops."""
        deadline = time.monotonic() + seconds
        while self.pending:
            if stopped := self._poll():
                self._detach(*stopped)
            self._watchdog.set(armed=bool(self.pending))
            if (left := deadline - time.monotonic()) <= 0:
                return
            if self.pending and not stopped:
                signal.sigtimedwait([signal.SIGCHLD], min(left, WATCHDOG_SECONDS / 4))

    def _poll(self) -> tuple[int, int] | None:
        """A thread that has stopped, and the signal that it is due."""
        try:
            # Any thread, since one that calls exec takes over the main thread's id.
            event = os.waitid(os.P_ALL, 0, _POLL)
        except ChildProcessError:
            self.pending.clear()
            return None
        if event is None:
            return None
        if event.si_code == os.CLD_TRAPPED:
            # Our own stop, and a stop of the whole process, have an event in the upper bits.
            return event.si_pid, 0 if event.si_status >> 8 else event.si_status
        # Its parent learns of its exit only after the tracer has.
        os.waitid(os.P_PID, event.si_pid, os.WEXITED | os.WNOHANG | _WAIT_FOR_THREADS)
        self.pending.discard(event.si_pid)
        return None

    def _detach(self, thread_id: int, signal_number: int) -> None:
        # It fails if the thread was killed meanwhile. Its exit must then still be collected.
        if _ptrace(_DETACH, thread_id, 0, signal_number) == 0:
            self.pending.discard(thread_id)
