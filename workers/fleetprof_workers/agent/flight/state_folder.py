"""A folder that only this agent reads and writes. Each file is replaced whole, or not at all."""

import errno
import fcntl
import gzip
import os
import stat
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path

_PARTIAL = "partial"


class StateFolder:
    """Raises OSError. That is BlockingIOError if another agent has the folder."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir(0o700)
        self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(self._fd).st_uid != os.geteuid():
                raise PermissionError(errno.EPERM, "It belongs to another user")
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.fchmod(self._fd, 0o700)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._fd)

    def read(self, name: str) -> Generator[bytes, None, None]:
        """Its lines. After the last, it raises OSError, EOFError or zlib.error if the file is damaged."""
        with open(name, "rb", opener=self._open) as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid():
                raise PermissionError(errno.EPERM, "It is not a file of this user's")
            with gzip.open(file) as lines:
                yield from lines

    def write(self, name: str, lines: Iterable[bytes]) -> int:
        """Returns the file's size."""
        self.remove(_PARTIAL)
        try:
            with open(_PARTIAL, "xb", opener=self._open) as file:
                with gzip.open(file, "wb", compresslevel=1) as packed:
                    for line in lines:
                        packed.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
                os.rename(_PARTIAL, name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
                return file.tell()
        finally:
            self.remove(_PARTIAL)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._fd)

    def remove_older_than(self, seconds: float) -> None:
        for name in os.listdir(self._fd):
            if os.lstat(name, dir_fd=self._fd).st_mtime <= time.time() - seconds:
                self.remove(name)

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._fd)
