"""A small disk that a test may fill. It is mounted only for the processes that are started on it."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from support.processes import read_line, require_program, require_root


class SmallDisk:
    def __init__(self, processes, folder, megabytes):
        require_root()
        folder.mkdir(exist_ok=True)
        mount = f'mount -t tmpfs -o size={megabytes}m tmpfs "$1" && echo && exec cat'
        argv = [require_program("unshare"), "--mount", "sh", "-c", mount, "sh", folder]
        holder = processes.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        read_line(holder)
        self.folder, self.prefix = folder, ["nsenter", "--target", holder.pid, "--mount"]
        self._filler = Path(f"/proc/{holder.pid}/root{folder}/filler")
        assert os.stat(self._filler.parent).st_dev != os.stat(folder).st_dev

    def fill(self):
        with pytest.raises(OSError) as raised, open(self._filler, "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))
        assert raised.value.errno == errno.ENOSPC

    def free(self):
        self._filler.unlink()
