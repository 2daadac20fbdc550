"""Runs tests/targets/preloaded.py, and tells from outside what harm its workers have suffered."""

import array
import importlib.metadata
import json
import re
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import read_line
from support.pythons import python_of
from support.waiting import wait_for
from targets.streaming import COUNTS, PROGRESS

_TOOLS = Path(__file__).parents[2] / ".tools"
# Any other figure must stay at 0. A forked process maps the interpreter's own file again as it is used, and a
# reader of type names adds a little to that.
_LIMITS = {"KiB copied": 2048, "KiB of RSS": 2048, "KiB of page tables": 64}


def _folder_with_greenlet(version):
    """For PYTHONPATH. It is installed once, and kept."""
    wanted = f"greenlet=={importlib.metadata.version('greenlet')}"
    folder = _TOOLS / f"{wanted.replace('==', '-')}-python{version}"
    if not folder.exists():
        _TOOLS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_TOOLS) as scratch:
            subprocess.run([python_of(version), "-m", "venv", f"{scratch}/venv"], check=True)
            install = [f"{scratch}/venv/bin/pip", "install", "--quiet", "--only-binary=:all:"]
            subprocess.run([*install, "--target", f"{scratch}/installed", wanted], check=True)
            # Another test run may have been faster.
            with suppress(OSError):
                Path(scratch, "installed").rename(folder)
    return folder


def _figure(text, name):
    return int(re.search(rf"(?m)^{name}:\s+(\d+)", text)[1])


class Family:
    def __init__(self, processes, version, folder, tag):
        self.version, self.tag, self._counts_file = version, tag, folder / f"counts-{version}"
        self._parent = processes.target(
            "preloaded",
            self._counts_file,
            tag,
            python=python_of(version),
            stdin=subprocess.PIPE,
            env={"PYTHONPATH": _folder_with_greenlet(version)},
        )
        self.pid, self.addresses = self._parent.pid, json.loads(self._parent.ready)

    @contextmanager
    def new_workers(self):
        """A page is copied only once, so each operation needs workers of its own."""
        self.spinner, self.streamer = self._tell("fork")
        # Each worker's function that is always on a stack, and is often running.
        self.functions = {self.spinner: "spin", self.streamer: "drain"}
        self._paging_at_first, self._at_first = self._paging(), self._figures()
        try:
            yield
        finally:
            self._tell("end")

    def harm(self):
        """What has grown past its limit since the workers started, and by how much."""
        # A call that was cut short is counted before the next one ends.
        before = self._counts()
        wait_for(lambda: all(self._counts()[name] > before[name] + 1 for name in PROGRESS), "the streams")
        growth = {key: value - self._at_first[key] for key, value in self._figures().items()}
        growth["spinner", "voluntary switches"] -= self._waits_for_the_kernel()
        return {f"{who}: {what}": more for (who, what), more in growth.items() if more > _LIMITS.get(what, 0)}

    def _waits_for_the_kernel(self):
        """A thread sleeps in a page fault while the kernel reads in or moves that page, as compaction does.

        The spinner has no page faults of its own making, and a stop is not one.
        """
        minor, major, moved = (
            now - then for now, then in zip(self._paging(), self._paging_at_first, strict=True)
        )
        return major + (minor if moved else 0)

    def _paging(self):
        stat = Path(f"/proc/{self.spinner}/stat").read_text().rpartition(") ")[2].split()
        moved = re.findall(r"pgmigrate_(?:success|fail) (\d+)", Path("/proc/vmstat").read_text())
        return int(stat[7]), int(stat[9]), sum(map(int, moved))

    def _tell(self, command):
        self._parent.stdin.write(f"{command}\n".encode())
        return json.loads(read_line(self._parent))

    def _counts(self):
        return dict(zip(COUNTS, array.array("q", self._counts_file.read_bytes()), strict=True))

    def _figures(self):
        figures = {
            ("streamer", name): count for name, count in self._counts().items() if name not in PROGRESS
        }
        status = Path(f"/proc/{self.spinner}/status").read_text()
        figures["spinner", "voluntary switches"] = _figure(status, "voluntary_ctxt_switches")
        for who, pid in (("parent", self.pid), ("spinner", self.spinner), ("streamer", self.streamer)):
            figures |= {(who, what): size for what, size in self._sizes(pid).items()}
        return figures

    def _sizes(self, pid):
        status, totals, mappings = (
            Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "smaps_rollup", "smaps")
        )
        sizes = {
            "KiB copied": _figure(totals, "Private_Dirty"),
            "KiB of RSS": _figure(totals, "Rss"),
            "KiB of page tables": _figure(status, "VmPTE"),
        }
        for name, address in self.addresses["untouched"].items():
            sizes[f"KiB of the untouched {name}"] = _figure(mappings.split(f"\n{address:x}-")[1], "Rss")
        return sizes
