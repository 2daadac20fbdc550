"""The function calls that gdb runs on a borrowed thread of the target. The thread then resumes unchanged."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.kinds.memory.attach.gdb import CallStuck, Gdb, GdbError
from fleetprof_workers.probe.kinds.memory.attach.safe_points import C_LIBRARY
from fleetprof_workers.probe.linux.address_space import AddressSpace

_INJECTOR_NAME = "fleetprof-injector"
_INJECTOR = re.compile(f"^/memfd:{_INJECTOR_NAME}")
# Not every build of Python has it in `os`.
_MFD_CLOEXEC = 1
# The kernel's internal ERESTART* codes, which mark an interrupted system call that it will restart.
_RESTARTS = (-512, -514, -516)


class LoadError(Exception):
    """The target can't load our code. The message completes "Pid N can't load memray: ..."."""


class RemoteCalls:
    def __init__(self, gdb: Gdb, memory: AddressSpace) -> None:
        self._gdb, self._memory = gdb, memory

    def _address(self, library: re.Pattern[str], name: str) -> int:
        address = self._memory.function_address(library, name)
        if address is None:
            raise LoadError(f"it has no function {name}")
        return address

    def _libc(self, name: str, *arguments: int, returns: str = "long") -> int:
        return self._gdb.call(self._address(C_LIBRARY, name), *arguments, returns=returns)

    @contextmanager
    def preserving_state(self) -> Iterator[None]:
        """gdb restores the registers after each call. This also preserves errno and signal wake-ups."""
        gdb = self._gdb
        errno_at = self._libc("__errno_location")
        saved_errno = self._memory.read(errno_at, 4)
        try:
            yield
        finally:
            with suppress(GdbError, OSError):
                gdb.write(errno_at, saved_errno)
                # Python acts on a signal when the system call fails with EINTR. If the C handler ran during
                # one of our calls, the kernel would restart the system call instead, so make it fail.
                ran_handler = not arch.IS_ARM and gdb.ran_signal_handler()
                if ran_handler and gdb.evaluate("$orig_rax < 0 ? 0 : $rax") in _RESTARTS:
                    gdb.evaluate(f"$rax = {-errno.EINTR}")

    def start_client(self, injector: bytes, port: int, visible_pid: int) -> None:
        """memray's injector starts a thread that runs the Python source served on the loopback port."""
        if not self._memory.code_ranges(_INJECTOR):
            self._load(injector, visible_pid)
        status = self._gdb.call(self._address(_INJECTOR, "memray_spawn_client"), port, returns="int")
        if status:
            raise LoadError(f"it can't start a thread: {os.strerror(status)}")

    def queue_source(self, source: bytes) -> None:
        """The main thread will run the source when it next runs Python code. Its buffer is never freed."""
        run = self._address(self._memory.interpreter, "PyRun_SimpleString")
        add = self._address(self._memory.interpreter, "Py_AddPendingCall")
        text = self._allocate(len(source) + 1)
        self._gdb.write(text, source + b"\0")
        if self._gdb.call(add, run, text, returns="int"):
            raise LoadError("its queue of pending calls is full")

    def _allocate(self, size: int) -> int:
        if address := self._libc("malloc", size):
            return address
        raise LoadError("it is out of memory")

    def _load(self, library: bytes, visible_pid: int) -> None:
        """Loads from a memfd, so the target's user and mounts don't matter and no file is left behind."""
        text = self._allocate(64)
        self._gdb.write(text, _INJECTOR_NAME.encode() + b"\0")
        fd = self._libc("memfd_create", text, _MFD_CLOEXEC, returns="int")
        if fd < 0:
            raise LoadError("it may not call memfd_create, or has too many files open")
        try:
            self._fill(fd, library)
            # The loader caches libraries by path, so avoid /proc/self/fd/N, which the target might use too.
            self._gdb.write(text, f"/proc/self/task/{visible_pid}/fd/{fd}\0".encode())
            if not self._libc("dlopen", text, os.RTLD_NOW):
                message = self._memory.read(self._libc("dlerror"), 300).partition(b"\0")[0]
                raise LoadError(message.decode(errors="replace"))
        except CallStuck:
            # `free` might wait for the same lock.
            text = 0
            raise
        finally:
            self._libc("close", fd)
            self._libc("free", text)
        self._memory.refresh()

    def _fill(self, fd: int, content: bytes) -> None:
        # The target chose the descriptor, so check what it is before opening it for writing with our rights.
        handle = os.open(f"/proc/{self._memory.pid}/fd/{fd}", os.O_PATH)
        try:
            path = f"/proc/self/fd/{handle}"
            found = os.fstat(handle)
            if not _INJECTOR.match(os.readlink(path)) or found.st_nlink or found.st_size:
                raise LoadError("memfd_create returned an unexpected file")
            with open(path, "r+b") as file:
                file.write(content)
        finally:
            os.close(handle)
