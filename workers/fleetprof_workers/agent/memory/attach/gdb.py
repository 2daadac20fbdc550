"""gdb, driven one command at a time through its machine interface."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

# The one signal that makes gdb abandon a call. Programs hardly ever use it.
_GIVE_UP = signal.SIGPWR
_CALL_SECONDS = 3.0
_SETTINGS = [
    # The target's files are not to be trusted, and reading symbols is what makes attaching slow.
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
    f"handle {_GIVE_UP.name} stop nopass",
]
_THREAD = re.compile(r'id="(\d+)",target-id="[^"]*?(?:LWP|process) (\d+)')
_FIELD = re.compile(r'\^\w+,(?:value|msg)="(.*)"')


class GdbError(Exception):
    pass


class CallStuck(GdbError):
    pass


def _shield() -> None:
    # A gdb that a signal ends in the middle of a call takes the target with it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE})


class Gdb:
    """If this process dies, gdb finishes its command, finds its input closed, and detaches."""

    def __init__(self, program: str, pid: int) -> None:
        self._pid = pid
        self._tid = pid
        # Whether the borrowed thread ran a signal handler of the target's.
        self.handled_signal = False
        settings = [f"-iex={setting}" for setting in _SETTINGS[:3]] + [f"-ex={one}" for one in _SETTINGS[3:]]
        self._process = subprocess.Popen(
            [program, "-nx", "-q", "--readnever", "--interpreter=mi", *settings, f"/proc/{pid}/exe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
            preexec_fn=_shield,
        )
        # Its start is then over, and doesn't count as part of the pause.
        self.command("-list-features")

    def command(self, text: str) -> str:
        """Gives the result record."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(f"7{text}\n")
            self._process.stdin.flush()
        last = ""
        for line in self._process.stdout:
            if line.startswith("7^error"):
                raise GdbError(_field(line))
            if line.startswith("7^done"):
                return line
            if 'reason="signal-received"' in line or " received signal " in line:
                self.handled_signal = True
            last = line.strip()
        raise GdbError(f"gdb ended with status {self._process.wait()}. {last}")

    def attach(self) -> None:
        self.command(f"-target-attach {self._pid}")
        self.handled_signal = False

    def detach(self) -> None:
        # It fails only if the target is gone.
        with suppress(GdbError):
            self.command("-target-detach")

    def threads(self) -> dict[int, int]:
        """gdb's number for each thread id."""
        return {int(tid): int(number) for number, tid in _THREAD.findall(self.command("-thread-info"))}

    def select(self, tid: int, number: int) -> None:
        self.command(f"-thread-select {number}")
        self._tid = tid

    def evaluate(self, expression: str) -> int:
        return int(_field(self.command(f'-data-evaluate-expression "(long)({expression})"')))

    def write(self, address: int, data: bytes) -> None:
        self.command(f"-data-write-memory-bytes {address:#x} {data.hex()}")

    def call(self, function: int, *arguments: int, returns: str = "long") -> int:
        """Runs a function on the selected thread, while the target's other threads run as usual."""
        stuck = threading.Event()

        def give_up() -> None:
            stuck.set()
            _signal_thread(self._pid, self._tid, _GIVE_UP)

        # Only a wait for a lock that the borrowed thread would have to release can take this long.
        watchdog = threading.Timer(_CALL_SECONDS, give_up)
        watchdog.start()
        signature = f"{returns} (*)({', '.join(['long'] * len(arguments)) or 'void'})"
        try:
            return self.evaluate(f"(({signature}) {function:#x})({', '.join(map(str, arguments))})")
        except GdbError as error:
            raise CallStuck(str(error)) if stuck.is_set() else error from None
        finally:
            watchdog.cancel()

    def close(self) -> None:
        self._process.communicate()


def _field(line: str) -> str:
    found = _FIELD.search(line)
    return found[1].replace("\\n", " ").replace('\\"', '"') if found else line


def _signal_thread(pid: int, tid: int, number: int) -> None:
    # Imported here to keep it out of every start.
    import ctypes

    tgkill = {"x86_64": 234, "aarch64": 131}[os.uname().machine]
    if ctypes.CDLL(None).syscall(tgkill, pid, tid, int(number)):
        print(f"can't signal thread {tid}", file=sys.stderr)
