"""The descendants of a capture's target, sorted into Python processes and other programs."""

from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks, policy
from fleetprof_workers.probe.process.interpreter import recognise
from fleetprof_workers.probe.settings import ProbeSettings


class Descendants:
    def __init__(self, settings: ProbeSettings, root: int) -> None:
        self._settings, self._root = settings, root
        # Names by pid, of those that never ran Python. A shell or launcher above a Python is left out.
        self.other_programs: dict[int, str] = {}
        self._with_python = {root}

    def find_pythons(self) -> list[int]:
        """Those that run Python now."""
        pythons = []
        for pid in procfs.descendants(self._root):
            if recognise(pid):
                pythons.append(pid)
                self._note_python(pid)
            elif pid not in self._with_python and pid not in self.other_programs:
                self._note_other(pid)
        return pythons

    def _note_python(self, pid: int) -> None:
        while pid not in self._with_python and (stat := procfs.stat(pid)):
            self._with_python.add(pid)
            self.other_programs.pop(pid, None)
            pid = stat.parent

    def _note_other(self, pid: int) -> None:
        with suppress(FleetprofError):
            is_shown = policy.allows(self._settings, checks.identify(pid))
            if stat := procfs.stat(pid):
                self.other_programs[pid] = stat.name if is_shown else "not shown"
