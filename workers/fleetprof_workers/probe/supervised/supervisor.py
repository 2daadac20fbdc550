"""The detached parent of every program that the agent runs. A script, on the standard library alone.

The agent starts one copy, in a session of its own, and sends it requests over a socket. It forks for each,
which is cheaper than starting an interpreter. The fork holds the deadline and the file descriptors, including
the process lock. It ends the program when the time is up, when the agent asks, or when the agent is gone.
"""

import ctypes
import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import termios
import time
from contextlib import suppress
from typing import Any

# py-spy and gdb can both lose a first SIGINT.
_REPEAT_SIGINT_SECONDS = 0.15
_RELAY_SECONDS = 0.2
_CLONE_NEWNS, _CLONE_NEWPID = 0x20000, 0x20000000
_MS_REC_PRIVATE, _MS_NOSUID_NODEV_NOEXEC = 0x44000, 0xE
_PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(filesystem: bytes, folder: bytes) -> None:
    _checked(_libc.mount(filesystem, folder, filesystem, ctypes.c_ulong(_MS_NOSUID_NODEV_NOEXEC), None))


class Supervision:
    """`spec` is a `runner.ChildSpec` as JSON. `fds`: channel, output, those to pass, those held."""

    def __init__(self, spec: dict[str, Any], fds: list[int]) -> None:
        self.spec = spec
        self.channel = socket.socket(fileno=fds[0])
        self.output_fd = fds[1]
        self.given = dict(zip(spec["give"], fds[2:], strict=False))
        self.unsent = b""
        self.text = b""

    def report(self, event: str, **fields: object) -> None:
        self.unsent += json.dumps({"event": event, "at": time.monotonic(), **fields}).encode() + b"\n"
        # Never block: an agent that is stuck must not hold up the deadline.
        with suppress(OSError):
            self.unsent = self.unsent[self.channel.send(self.unsent, socket.MSG_DONTWAIT) :]

    def start(self) -> tuple[subprocess.Popen[bytes], int]:
        spec = self.spec
        reader, writer = pty.openpty()
        termios.tcsetwinsize(writer, (24, 32))
        os.set_blocking(reader, False)
        for kind, path in spec["namespaces"].items():
            # After this, children are born in the target's PID namespace, while we stay where we are.
            _checked(_libc.setns(os.open(path, os.O_RDONLY), _CLONE_NEWPID if kind == "pid" else 0))

        def prepare() -> None:
            gentle = spec["kill_after"] is None
            _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGINT if gentle else signal.SIGKILL, 0, 0, 0)
            if "pid" in spec["namespaces"] or spec["hide_namespaces"]:
                _checked(_libc.unshare(_CLONE_NEWNS))
                _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None))
            if "pid" in spec["namespaces"]:
                # Keep our mounts, so that we run our own program, but with the target's /proc.
                _mount(b"proc", b"/proc")
            if spec["hide_namespaces"]:
                _mount(b"tmpfs", b"/proc/self/ns")

        output_path = f"/proc/self/fd/{self.output_fd}"
        argv = [output_path if argument == "{output}" else argument for argument in spec["argv"]]
        program = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=writer if output_path in argv else self.output_fd,
            stderr=writer,
            pass_fds=[self.output_fd, *self.given.values()],
            env=spec["env"] | {name: str(fd) for name, fd in self.given.items()},
            cwd="/",
            preexec_fn=prepare,
        )
        os.close(writer)
        return program, reader

    def read_text(self, reader: int) -> bool:
        """Reads what the program has printed. Returns False once it has closed its terminal."""
        try:
            while chunk := os.read(reader, 65536):
                self.text = (self.text + chunk)[-65536:]
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def relay_text(self) -> None:
        if self.text and not self.unsent:
            self.report("text", text=self.text.decode(errors="replace"))
            self.text = b""

    def supervise(self) -> None:
        spec = self.spec
        try:
            program, reader = self.start()
        except (OSError, subprocess.SubprocessError) as error:
            self.finish(status=None, text=str(error), timed_out=False)
            return
        # The terminal closes as the program exits, which wakes us. Older kernels have no pidfd.
        watched = select.poll()
        watched.register(self.channel, select.POLLIN)
        watched.register(reader, select.POLLIN)
        marker = spec["ready_text"].encode()
        deadline = time.monotonic() + spec["timeout"]
        ready = stop_wanted = timed_out = False
        stopping_since: float | None = None
        open_terminal = True

        while program.poll() is None:
            now = time.monotonic()
            handler_due = bool(marker) and not ready and marker in self.text
            if handler_due and _catches_sigint(program.pid):
                # Only now does a SIGINT flush the profile instead of losing it, so the clock starts here.
                ready, handler_due, deadline = True, False, now + spec["duration"]
                watched.modify(reader, 0)
                self.report("ready", pid=program.pid)
            if stopping_since is None and (stop_wanted or now >= deadline):
                stopping_since, timed_out = now, not (ready or stop_wanted)
                self.report("stopping")
            if stopping_since is not None:
                overdue = spec["kill_after"] is not None and now > stopping_since + spec["kill_after"]
                program.send_signal(signal.SIGKILL if overdue else signal.SIGINT)
            # A profiler that someone stops while it has the target paused would freeze the target.
            with suppress(ChildProcessError):
                if os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WNOHANG):
                    program.send_signal(signal.SIGCONT)

            wait = _REPEAT_SIGINT_SECONDS if stopping_since else min(_RELAY_SECONDS, deadline - now)
            for fd, _ in watched.poll(1 if handler_due or not open_terminal else max(wait, 0) * 1000):
                if fd == self.channel.fileno():
                    stop_wanted = True
                    watched.unregister(fd)
            if open_terminal and not self.read_text(reader):
                open_terminal = False
                watched.unregister(reader)
                with suppress(subprocess.TimeoutExpired):
                    program.wait(0.05)
            if ready or not marker:
                self.relay_text()

        self.read_text(reader)
        self.finish(status=program.returncode, text=self.text.decode(errors="replace"), timed_out=timed_out)

    def finish(self, **fields: object) -> None:
        # Release the lock before reporting the exit, or the agent's next child could find it held.
        os.closerange(3, self.channel.fileno())
        os.closerange(self.channel.fileno() + 1, 1024)
        self.report("exit", **fields)
        with suppress(OSError):
            self.channel.settimeout(10)
            self.channel.sendall(self.unsent)


def _catches_sigint(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/status") as status:
        for line in status:
            if line.startswith("SigCgt:"):
                return bool(int(line.split()[1], 16) & (1 << (signal.SIGINT - 1)))
    return False


def serve(control: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A service manager signals every process of the agent's unit. We must outlast the agent, so ignore it.
    # Handlers, unlike SIG_IGN, are not inherited by the programs.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    while True:
        message, fds, _, _ = socket.recv_fds(control, 2**17, 16)
        if not message:
            return
        if os.fork() == 0:
            try:
                control.close()
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                Supervision(json.loads(message), fds).supervise()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
