"""The calls that a borrowed thread makes for us, after which it goes on as if nothing had happened."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fleetprof_workers.agent.kinds.memory.attach.gdb import CallStuck, Gdb, GdbError
from fleetprof_workers.agent.kinds.memory.attach.safe_points import C_LIBRARY
from fleetprof_workers.agent.linux.address_space import AddressSpace

_INJECTOR_NAME = "fleetprof-injector"
_INJECTOR = re.compile(f"^/memfd:{_INJECTOR_NAME}")
_X86 = os.uname().machine == "x86_64"
# The kernel's marks on a system call that it means to start again.
_RESTARTS = (-512, -514, -516)


class Refused(Exception):
    """A failure with a known cause. The agent has the words for each."""

    def __init__(self, cause: str, text: str = "") -> None:
        self.cause, self.text = cause, text


class Borrowed:
    def __init__(self, gdb: Gdb, memory: AddressSpace) -> None:
        self._gdb, self._memory = gdb, memory

    def _address(self, library: re.Pattern[str], name: str) -> int:
        address = self._memory.function_address(library, name)
        if address is None:
            raise Refused("cannot_load", f"it has no function {name}")
        return address

    def _libc(self, name: str, *arguments: int, returns: str = "long") -> int:
        return self._gdb.call(self._address(C_LIBRARY, name), *arguments, returns=returns)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """gdb restores the registers after each call. This sees to the rest."""
        gdb = self._gdb
        errno_at = self._libc("__errno_location")
        saved_errno = self._memory.read(errno_at, 4)
        try:
            yield
        finally:
            with suppress(GdbError, OSError):
                gdb.write(errno_at, saved_errno)
                # Python acts on a signal when the system call fails with EINTR. The handler ran during one of
                # our calls, so the kernel would resume the wait instead.
                if (
                    _X86
                    and gdb.ran_signal_handler()
                    and gdb.evaluate("$orig_rax < 0 ? 0 : $rax") in _RESTARTS
                ):
                    gdb.evaluate(f"$rax = {-errno.EINTR}")

    def start_client(self, injector: bytes, port: int, visible_pid: int) -> None:
        """memray's injector starts a thread that runs the Python source served on the loopback port."""
        if not self._memory.code_ranges(_INJECTOR):
            self._load(injector, visible_pid)
        status = self._gdb.call(self._address(_INJECTOR, "memray_spawn_client"), port, returns="int")
        if status:
            raise Refused("cannot_load", f"it can't start a thread: {os.strerror(status)}")

    def queue_source(self, source: bytes) -> None:
        """The main thread will run it when it next runs Python code. The text is never freed."""
        run = self._address(self._memory.interpreter, "PyRun_SimpleString")
        add = self._address(self._memory.interpreter, "Py_AddPendingCall")
        text = self._allocate(len(source) + 1)
        self._gdb.write(text, source + b"\0")
        if self._gdb.call(add, run, text, returns="int"):
            raise Refused("cannot_load", "its queue of pending calls is full")

    def _allocate(self, size: int) -> int:
        if address := self._libc("malloc", size):
            return address
        raise Refused("cannot_load", "it is out of memory")

    def _load(self, library: bytes, visible_pid: int) -> None:
        """From a file in the target's memory, so its user and its mounts don't matter and nothing is left."""
        text = self._allocate(64)
        self._gdb.write(text, _INJECTOR_NAME.encode() + b"\0")
        fd = self._libc("memfd_create", text, os.MFD_CLOEXEC, returns="int")
        if fd < 0:
            raise Refused("cannot_load", "it may not call memfd_create, or has too many files open")
        try:
            self._fill(fd, library)
            # The loader remembers a library by its path, so avoid one that the target might use itself.
            self._gdb.write(text, f"/proc/self/task/{visible_pid}/fd/{fd}\0".encode())
            if not self._libc("dlopen", text, os.RTLD_NOW):
                message = self._memory.read(self._libc("dlerror"), 300).partition(b"\0")[0]
                raise Refused("cannot_load", message.decode(errors="replace"))
        except CallStuck:
            # `free` might wait for the same lock.
            text = 0
            raise
        finally:
            self._libc("close", fd)
            self._libc("free", text)
        self._memory.refresh()

    def _fill(self, fd: int, content: bytes) -> None:
        # The target says which descriptor it is, so look before opening it for writing with our rights.
        handle = os.open(f"/proc/{self._memory.pid}/fd/{fd}", os.O_PATH)
        try:
            path = f"/proc/self/fd/{handle}"
            found = os.fstat(handle)
            if not _INJECTOR.match(os.readlink(path)) or found.st_nlink or found.st_size:
                raise Refused("cannot_load", "memfd_create gave another file")
            with open(path, "r+b") as file:
                file.write(content)
        finally:
            os.close(handle)
