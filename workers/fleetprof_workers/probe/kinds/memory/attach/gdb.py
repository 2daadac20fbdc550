"""gdb, driven one command at a time through its machine interface."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.system_calls import current_call

# The one signal that makes gdb abandon a call. Programs hardly ever use it.
_ABORT_SIGNAL = signal.SIGPWR
_STUCK_SECONDS = 1.5
_SETTINGS = [
    # The target's files are untrusted, and reading their symbols would make attaching slow.
    "set auto-load off",
    "set auto-solib-add off",
    "set sysroot /dev/null",
    "set confirm off",
    "set language c",
    "set print thread-events off",
    "set unwindonsignal on",
    # `all` leaves out SIGINT.
    "handle all nostop print pass",
    "handle SIGINT nostop print pass",
    f"handle {_ABORT_SIGNAL.name} stop nopass",
]
_THREAD = re.compile(r'id="(\d+)",target-id="[^"]*?(?:LWP|process) (\d+)')
_FIELD = re.compile(r',(?:value|msg)="((?:[^"\\]|\\.)*)"')
_SIGNAL = re.compile(r'(?:signal-name="|received signal )SIG(\w+)')


class GdbError(Exception):
    pass


class CallStuck(GdbError):
    pass


def _block_signals() -> None:
    # If a signal kills gdb in the middle of a call, the target dies too.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE})


class Gdb:
    """If this process dies, gdb finishes its command, finds its input closed, and detaches."""

    def __init__(self, program: str, pid: int) -> None:
        self._pid = pid
        self._token = 0
        self._tid, self._number = pid, 1
        # If true, gdb can't restore them, so only a thread that sleeps in a system call can make calls.
        self.loses_vector_registers = False
        # The signals that were passed on to the target since attaching.
        self._signals: set[str] = set()
        settings = [f"-iex={setting}" for setting in _SETTINGS[:3]] + [f"-ex={one}" for one in _SETTINGS[3:]]
        settings.append(f"-x={os.path.dirname(__file__)}/plain_call.gdb")
        self._process = subprocess.Popen(
            [program, "-nx", "-q", "--readnever", "--interpreter=mi", *settings, f"/proc/{pid}/exe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
            preexec_fn=_block_signals,
        )
        # Waits until gdb has started, so that its start-up time is not part of the target's pause.
        self.command("-list-features")

    def command(self, text: str) -> str:
        """Runs a command, and returns gdb's result record."""
        assert self._process.stdin and self._process.stdout
        self._token += 1
        with suppress(OSError):
            self._process.stdin.write(f"{self._token}{text}\n")
            self._process.stdin.flush()
        last = ""
        for line in self._process.stdout:
            self._signals.update(_SIGNAL.findall(line))
            if line.startswith(f"{self._token}^error"):
                raise GdbError(_field(line))
            if line.startswith((f"{self._token}^done", f"{self._token}^running")):
                return line
            last = line.strip()
        raise GdbError(f"gdb ended with status {self._process.wait()}. {last}")

    def attach(self) -> None:
        self.command(f"-target-attach {self._pid}")
        self._signals.clear()

    def try_vector_registers(self) -> None:
        """Tests that gdb can write them. Otherwise it would fail only when restoring them after a call."""
        try:
            # Flipping a bit twice leaves the register as it was.
            if not arch.IS_ARM:
                self.evaluate("$xmm15.v2_int64[0] ^= 1")
                self.evaluate("$xmm15.v2_int64[0] ^= 1")
        except GdbError:
            self.loses_vector_registers = True

    def ran_signal_handler(self) -> bool:
        numbers = {int(n) if n.isdigit() else getattr(signal, f"SIG{n}", 0) for n in self._signals}
        return not numbers.isdisjoint(procfs.signals(self._pid, "SigCgt"))

    def detach(self) -> None:
        # It fails only if the target is gone.
        with suppress(GdbError):
            self.command("-target-detach")

    def threads(self) -> dict[int, int]:
        """gdb's number for each thread id."""
        return {int(tid): int(number) for number, tid in _THREAD.findall(self.command("-thread-info"))}

    def select(self, tid: int, number: int) -> None:
        self.command(f"-thread-select {number}")
        self._tid, self._number = tid, number

    def evaluate(self, expression: str) -> int:
        return int(_field(self.command(f'-data-evaluate-expression "(long)({expression})"')))

    def write(self, address: int, data: bytes) -> None:
        self.command(f"-data-write-memory-bytes {address:#x} {data.hex()}")

    def call(self, function: int, *arguments: int, returns: str = "long") -> int:
        """Runs a function on the selected thread, while the target's other threads run as usual."""
        finished, stuck = threading.Event(), threading.Event()
        threading.Thread(target=self._watch_call, args=(finished, stuck)).start()
        signature = f"{returns} (*)({', '.join(['long'] * len(arguments)) or 'void'})"
        try:
            if self.loses_vector_registers:
                return self._plain_call(function, arguments, returns)
            return self.evaluate(f"(({signature}) {function:#x})({', '.join(map(str, arguments))})")
        except GdbError as error:
            raise CallStuck(str(error)) if stuck.is_set() else error from None
        finally:
            finished.set()

    def _plain_call(self, function: int, arguments: tuple[int, ...], returns: str) -> int:
        first, second, *_ = *arguments, 0, 0
        self.command(f'-interpreter-exec console "plain-call {self._number} {function} {first} {second}"')
        if not self.evaluate("$returned"):
            raise GdbError("the call was interrupted")
        return self.evaluate(f"({returns}) $result")

    def _watch_call(self, finished: threading.Event, stuck: threading.Event) -> None:
        """Aborts a deadlocked call, as when the holder of the loader's lock needs the borrowed thread's GIL.

        A call that is only slow is left to finish, because aborting it could leave its own locks held.
        """
        before = None
        while not finished.wait(_STUCK_SECONDS):
            now = current_call(self._pid, self._tid)
            if now and now.name == "futex" and now == before:
                stuck.set()
                _signal_thread(self._pid, self._tid, _ABORT_SIGNAL)
                return
            before = now

    def close(self) -> None:
        self._process.communicate()


def _field(line: str) -> str:
    found = _FIELD.search(line)
    return found[1].replace("\\n", " ").replace('\\"', '"') if found else line


def _signal_thread(pid: int, tid: int, number: int) -> None:
    # Rarely needed, and importing it would slow every start.
    import ctypes

    if ctypes.CDLL(None).syscall(arch.SYSTEM_CALLS["tgkill"], pid, tid, int(number)):
        print(f"can't signal thread {tid}", file=sys.stderr)
