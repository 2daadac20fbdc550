"""The target's Python source files. Their text leaves the node only through `kinds/source_text.py`."""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import decode_source
from typing import NamedTuple

from fleetprof.common.source_paths import is_application
from fleetprof.model import source_gaps
from fleetprof.profile.samples import StackFrame
from fleetprof_workers.probe.linux.user_files import UserFiles
from fleetprof_workers.probe.process.ancestry import program_started_at
from fleetprof_workers.probe.process.target import TargetProcess

_TAKES_A_LOCK = re.compile(r"^\s*with\s|acquire\w*\(|__enter__\(")
_ONLY_SLEEPS = re.compile(r"\s*(?:_?time\.)?sleep\([^;]*\)\s*(?:#.*)?\s*")
_WITH = re.compile(r"\s*with\s([^#]*):")
_WITH_ITEM = re.compile(r"(?:^|,)\s*([A-Za-z_][\w.\[\]]*)\s*(?=,|$)")
_ACQUIRE = re.compile(r"([A-Za-z_][\w.\[\]]*)\.acquire\(")
_DEFINITION = re.compile(r"^[ \t]*(?:async[ \t]+def|def|class)[ \t]+(\w+)", re.MULTILINE)
_FOR = re.compile(r"\s*(?:async\s+)?for\s")
_INLINE_FOR = re.compile(r"[^\s#][^#]*\sfor\s[^#]*\sin\s")
_MAX_SOURCE_BYTES = 4 * 2**20
_MAX_LINE_LENGTH = 1000
# The source may be on the same hung mount that blocks the target, so it is read in a thread with a timeout.
# A stuck thread keeps its semaphore slot, which limits how many can pile up.
_READ_SECONDS = 1.0
_readers = threading.Semaphore(8)


class Source(NamedTuple):
    lines: list[str]
    changed_at: float

    def line(self, number: int) -> str:
        return self.lines[number - 1][:_MAX_LINE_LENGTH] if 0 < number <= len(self.lines) else ""

    def defined_names(self) -> set[str]:
        return set(_DEFINITION.findall("\n".join(self.lines)))


_UNREADABLE = Source([], 0.0)


class Sources:
    """A file that can't be read has no lines. Reading works even if the target exits after this is made."""

    def __init__(self, target: TargetProcess) -> None:
        self._files: UserFiles | None = None
        self._cache: dict[str, Source] = {}
        with suppress(OSError):
            self._files = UserFiles(target.pid)

    def read(self, path: str) -> Source:
        files = self._files
        if files is None or not path.endswith(".py") or not _readers.acquire(timeout=0.05):
            return _UNREADABLE
        found = [_UNREADABLE]

        def read() -> None:
            try:
                # LookupError is for a coding comment that names no text encoding.
                with suppress(OSError, ValueError, SyntaxError, LookupError):
                    name, content, changed_at = files.read(path, _MAX_SOURCE_BYTES)
                    if name.endswith(".py") and b"\0" not in content:
                        found.append(Source(decode_source(content).split("\n"), changed_at))
            finally:
                _readers.release()

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(_READ_SECONDS)
        if reader.is_alive():
            self._files = None
        return found[-1]

    def _cached(self, path: str) -> Source:
        if path not in self._cache:
            self._cache[path] = self.read(path)
        return self._cache[path]

    def takes_a_lock(self, frame: StackFrame) -> bool:
        return bool(_TAKES_A_LOCK.search(self._cached(frame.file).line(frame.line)))

    def waits_for_a_lock_forever(self, frame: StackFrame) -> bool:
        line = self._cached(frame.file).line(frame.line)
        return bool(_with_items(line)) or ".acquire()" in line

    def calls_no_sleep(self, frame: StackFrame) -> bool:
        """False too if the line can't be read."""
        line = self._cached(frame.file).line(frame.line)
        return bool(line) and "sleep" not in line

    def collects_garbage(self, frame: StackFrame) -> bool:
        return "gc.collect(" in self._cached(frame.file).line(frame.line)

    def is_in_for_loop(self, frame: StackFrame) -> bool:
        """Or in a comprehension, whose `for` may be on the next line."""
        source = self._cached(frame.file)
        line, following = source.line(frame.line), source.line(frame.line + 1)
        if frame.function.endswith(("comp>", "<genexpr>")) or _INLINE_FOR.search(line):
            return True
        is_continued = _FOR.match(following) and not following.rstrip().endswith(":")
        return bool(is_continued) or any(map(_FOR.match, self._blocks_around(frame)))

    def locks_taken_at(self, frame: StackFrame) -> set[str]:
        """As the line writes them, such as `self._lock`."""
        line = self._cached(frame.file).line(frame.line)
        return _with_items(line) | set(_ACQUIRE.findall(line))

    def locks_held_at(self, frame: StackFrame) -> set[str]:
        """The plain names in the `with` statements around the line. Some may not be locks."""
        return set[str]().union(*map(_with_items, self._blocks_around(frame)))

    def _blocks_around(self, frame: StackFrame) -> Iterator[str]:
        """The first line of each block that holds the frame's line, up to its function's."""
        source = self._cached(frame.file)
        indent = _indent(source.line(frame.line))
        for number in range(min(frame.line - 1, len(source.lines)), 0, -1):
            line = source.line(number)
            if line.strip()[:1] in ("", "#", ")") or _indent(line) >= indent:
                continue
            indent = _indent(line)
            yield line
            if not indent or _DEFINITION.match(line):
                break


class LoadedSources:
    """The files that are still as the process loaded them. Make it before the process can have exited."""

    def __init__(self, target: TargetProcess) -> None:
        self._sources, self._started_at = Sources(target), program_started_at(target.pid)

    def read(self, files: Iterable[str], seconds: float) -> Iterator[tuple[str, Source | str]]:
        """Each file with its source, or with the reason that it has none. The application's come first."""
        deadline = time.monotonic() + seconds
        for file in sorted(files, key=lambda file: (not is_application(file), file)):
            if time.monotonic() >= deadline:
                yield file, source_gaps.OUT_OF_TIME
            # A relative path may have meant another folder when the module was loaded.
            elif self._started_at and file.startswith("/") and (source := self._sources.read(file)).lines:
                # When a module was loaded is unknown, so its file must be older than the process.
                yield file, source if source.changed_at <= self._started_at else source_gaps.CHANGED
            else:
                yield file, source_gaps.UNREADABLE


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _with_items(line: str) -> set[str]:
    found = _WITH.match(line)
    return set(_WITH_ITEM.findall(found[1].strip())) if found else set()


def only_sleeps(target: TargetProcess, frame: StackFrame) -> bool:
    return bool(_ONLY_SLEEPS.fullmatch(Sources(target).read(frame.file).line(frame.line)))
