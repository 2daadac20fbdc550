"""Adds the source text of sampled lines to a profile, if the agent has --allow-source."""

from collections import defaultdict

from fleetprof.common.text import shorten, well_formed
from fleetprof.model import source_gaps
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.sources import LoadedSources, Source
from fleetprof_workers.probe.process.target import TargetProcess

_MAX_LENGTH = 200
_MAX_SECONDS = 2.0


class SourceText:
    """Make it when the capture of a process starts, because the process may have exited by the end."""

    def __init__(self, capture: Capture, target: TargetProcess) -> None:
        self._profile = capture.profile
        self._refused = capture.frames_without_source
        self._sources = LoadedSources(target) if capture.node.settings.allow_source else None

    def add(self, process: ProfiledProcess) -> None:
        """Runs off the event loop. In a tree of processes, a line's text is kept only if all agree on it."""
        profile = self._profile
        if not self._sources:
            profile.source_gaps[source_gaps.ANY_FILE] = source_gaps.NOT_ALLOWED
            return
        stacks = {run.stack for thread in process.threads for run in thread.runs}
        by_file: dict[str, list[int]] = defaultdict(list)
        for index in set().union(*map(profile.stacks.__getitem__, stacks)):
            by_file[profile.frames[index].file].append(index)
        for file, found in self._sources.read(by_file, _MAX_SECONDS):
            source, gap = (found, source_gaps.MISMATCH) if isinstance(found, Source) else (None, found)
            # A file without the frame's function is not the one that was loaded.
            defined = source.defined_names() if source else set()
            for index in by_file[file]:
                function, _, line = profile.frames[index]
                name = function.rpartition(".")[2]
                text = ""
                if source and (name in defined or name.startswith("<")):
                    text = well_formed(shorten(source.line(line).rstrip(), _MAX_LENGTH))
                if not text or index in self._refused or profile.source_lines.setdefault(index, text) != text:
                    self._refused.add(index)
                    profile.source_lines.pop(index, None)
                    if line:
                        profile.source_gaps.setdefault(file, source_gaps.DIFFERS if text else gap)
