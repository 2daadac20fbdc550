"""Adds the source text of sampled lines to a profile, if the agent has --allow-source."""

import re
import time
from collections import defaultdict

from fleetprof.common.source_paths import is_application
from fleetprof.common.text import shorten, well_formed
from fleetprof.model import source_gaps
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.ancestry import program_started_at
from fleetprof_workers.agent.process.sources import Source, Sources
from fleetprof_workers.agent.process.target import TargetProcess

_MAX_LENGTH = 200
_MAX_SECONDS = 2.0
_DEFINED = re.compile(r"^[ \t]*(?:async[ \t]+def|def|class)[ \t]+(\w+)", re.MULTILINE)


class SourceText:
    """Make it when the capture of a process starts, because the process may have exited by the end."""

    def __init__(self, capture: Capture, target: TargetProcess) -> None:
        self._profile = capture.profile
        self._refused = capture.frames_without_source
        self._is_allowed = capture.node.settings.allow_source
        self._started_at = program_started_at(target.pid) if self._is_allowed else None
        self._sources = Sources(target) if self._started_at else None

    def add(self, process: ProfiledProcess) -> None:
        """Runs off the event loop. In a tree of processes, a line's text is kept only if all agree on it."""
        profile, deadline = self._profile, time.monotonic() + _MAX_SECONDS
        if not self._is_allowed:
            profile.source_gaps[source_gaps.ANY_FILE] = source_gaps.NOT_ALLOWED
            return
        stacks = {run.stack for thread in process.threads for run in thread.runs}
        by_file: dict[str, list[int]] = defaultdict(list)
        for index in set().union(*map(profile.stacks.__getitem__, stacks)):
            by_file[profile.frames[index].file].append(index)
        for file in sorted(by_file, key=lambda file: not is_application(file)):
            source, gap = self._read(file) if time.monotonic() < deadline else (None, source_gaps.OUT_OF_TIME)
            # A file without the frame's function is not the one that was loaded.
            defined = set(_DEFINED.findall("\n".join(source.lines))) if source else set()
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

    def _read(self, file: str) -> tuple[Source | None, str]:
        """Also the reason to give for a line without text."""
        # A relative path may have meant another folder when the module was loaded.
        if not (self._sources and self._started_at and file.startswith("/")):
            return None, source_gaps.UNREADABLE
        if not (source := self._sources.read(file)).lines:
            return None, source_gaps.UNREADABLE
        # When a module was loaded is unknown, so its file must be older than the process.
        if source.changed_at > self._started_at:
            return None, source_gaps.CHANGED
        return source, source_gaps.MISMATCH
