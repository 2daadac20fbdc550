"""Adds to a dump what its process is in a distributed job, and what its threads wait for there."""

import re
from contextlib import suppress
from dataclasses import asdict

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.process_groups import ProcessGroups
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, ThreadDump
from fleetprof_workers.probe.samplers.builtin.reader.threads import ThreadReading

_TORCH = re.compile(r"/libtorch_python\.so")
# Their waits leave no Python frame, and mostly spin.
_MPI, _DEVICE = re.compile(r"/libmpi(ch|_\w+)?[-.][^/]*$"), re.compile(r"/lib(cuda|amdhip64)\.so")
_BACKEND_THREAD = re.compile(r"gloo|nccl|pt_tcpstore", re.IGNORECASE)


def has_unseen_waits(process: InspectedProcess) -> bool:
    return arch.IS_KNOWN and (bool(process.space.code_ranges(_MPI)) or has_device(process))


def has_device(process: InspectedProcess) -> bool:
    return bool(process.space.code_ranges(_DEVICE))


def has_torch(process: InspectedProcess) -> bool:
    return bool(process.space.code_ranges(_TORCH))


class RankReader:
    def __init__(self, process: InspectedProcess) -> None:
        self._process, self._groups = process, None
        with suppress(BadRead):
            self._groups = ProcessGroups(process.runtime, process.variables) if has_torch(process) else None

    def add_call(self, reading: ThreadReading, dumped: ThreadDump) -> None:
        """Call it just after the reading."""
        if self._groups and reading.copies:
            copy = reading.copies[-1]
            if call := self._groups.call_in(self._process.stacks.live_frames(copy), copy.read):
                dumped["group_call"] = asdict(call)

    def add_rank(self, dumped: Dumped) -> None:
        with suppress(BadRead):
            if self._groups and (facts := self._groups.own_rank()) and self._has_own_groups():
                dumped["rank"] = facts

    def _has_own_groups(self) -> bool:
        """A rank's fork, such as a data loader, has a copy of its state, but not its backend's threads."""
        pid = self._process.pid
        threads = (procfs.stat(pid, thread_id) for thread_id in self._process.threads)
        is_fork = (stat := procfs.stat(pid)) is not None and stat.is_fork
        return not is_fork or any(each and _BACKEND_THREAD.search(each.name) for each in threads)
