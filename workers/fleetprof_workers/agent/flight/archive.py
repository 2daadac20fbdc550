"""Keeps the flight recorder's state on disk, for the next agent on this node."""

import asyncio
import itertools
import logging
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fleetprof.model.recorders import Assignments, ReportedExit
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.saved import FORMAT, Header, SavedHistory, digest
from fleetprof_workers.agent.flight.state_folder import StateFolder
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.supervised.runner import first_of

log = logging.getLogger(__name__)

# The first has everything. The second has only the deaths that have yet to be stored, so it can be written
# at once. It is never the older of the two.
_RECORDINGS, _DEATHS = f"all.{FORMAT}", f"deaths.{FORMAT}"
# The larger the recordings, the less often they are written.
_BYTES_PER_SECOND, _MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 100_000, 15.0, 600.0
# Nothing that is older can be asked for. It also clears away the files of other formats.
_MAX_AGE_SECONDS = 2 * 86400
_UNREADABLE = (OSError, EOFError, zlib.error, ValueError)


class State(NamedTuple):
    assigned: Assignments
    pending: Sequence[ReportedExit]
    histories: Sequence[History]


def _header_in(folder: StateFolder) -> Header | None:
    for name in (_DEATHS, _RECORDINGS):
        with suppress(*_UNREADABLE), closing(folder.read(name)) as lines:
            return Header.model_validate_json(next(lines, b""))
    return None


class Archive:
    """Recording goes on whatever happens to the disk."""

    def __init__(self, settings: AgentSettings, state: Callable[[], State]) -> None:
        self._settings, self._state = settings, state
        # Each service has its own folder. Until the API gives its id, use that of the last service at its
        # address.
        self._path = self._path_of("")
        # The open folders. A write may still be using the folder of an earlier service.
        self._folders: dict[Path, StateFolder] = {}
        self.knows_service = False
        self._has_news = asyncio.Event()
        self._all_due_at = 0.0
        self._is_closing = False
        # Why the last write failed.
        self.problem = ""

    def belong_to(self, service_id: str) -> bool:
        """Switches to that service's folder. Returns whether the loaded state was another service's."""
        before, self._path, self.knows_service = self._path, self._path_of(service_id), True
        return self._path != before

    def _path_of(self, service_id: str) -> Path:
        return self._settings.state_dir / f"recordings-{digest([self._settings.node_id, service_id])}"

    def load(self, is_admitted: Callable[[History], bool]) -> State | None:
        """If the operator's limits have changed, only the histories that are `is_admitted` now are kept."""
        if not self.knows_service:
            self._path = self._survey() or self._path
        try:
            if not self._path.exists():
                return None
            folder = self._open()
        except OSError:
            # The first write says why.
            return None
        now = Header.of(self._settings, Assignments(), [])
        header, histories = None, dict[str, History]()
        for name in (_RECORDINGS, _DEATHS):
            try:
                with closing(folder.read(name)) as lines:
                    then = Header.model_validate_json(next(lines, b""))
                    saved = [SavedHistory.model_validate_json(line) for line in lines]
            except FileNotFoundError:
                continue
            except _UNREADABLE as error:
                log.warning("%s can't be read, and is ignored (%s)", self._path / name, type(error).__name__)
                continue
            header = then
            shift = None if then.boot_id == now.boot_id else then.clock_offset - now.clock_offset
            for history in (each.restored(then.assigned.recorders, shift) for each in saved):
                if then.policy == now.policy or is_admitted(history):
                    histories[history.process_key] = history
        if header is None:
            return None
        pending = [each for each in header.pending if each.process_key in histories]
        return State(header.assigned, pending, list(histories.values()))

    def _survey(self) -> Path | None:
        """Clears away old files, unless another agent is using them. Returns this address's latest folder."""
        now, ours = Header.of(self._settings, Assignments(), []), dict[Path, float]()
        with suppress(OSError):
            for path in list(self._settings.state_dir.glob(f"recordings-{'[0-9a-f]' * 16}")):
                with suppress(OSError), closing(StateFolder(path)) as folder:
                    then, is_unwanted = _header_in(folder), False
                    if then and then.node_id == now.node_id:
                        is_unwanted = not self._settings.allow_recording
                        if then.address == now.address:
                            ours[path] = path.stat().st_mtime
                    folder.remove_older_than(0 if is_unwanted else _MAX_AGE_SECONDS)
                    # It fails unless the folder is empty.
                    path.rmdir()
        return max(ours, key=ours.__getitem__, default=None)

    def save_soon(self, *, everything: bool = False) -> None:
        if everything:
            self._all_due_at = 0.0
        self._has_news.set()

    def close(self) -> None:
        """`run` then saves everything, and returns."""
        self._is_closing = True
        self.save_soon(everything=True)

    async def run(self) -> None:
        is_last = False
        while not is_last:
            await first_of(self._has_news, timeout=max(self._all_due_at - time.monotonic(), 1.0))
            self._has_news.clear()
            is_last = self._is_closing
            try:
                await self._save()
                self.problem = ""
            except Exception as error:
                problem = (isinstance(error, OSError) and error.strerror) or type(error).__name__
                if problem != self.problem:
                    log.warning(
                        "recordings won't survive a restart: %s can't be written: %s", self._path, problem
                    )
                self.problem = problem
        while self._folders:
            self._folders.popitem()[1].close()

    async def _save(self) -> None:
        for path in self._folders.keys() - {self._path}:
            self._folders.pop(path).close()
        (assigned, pending, histories), now = self._state(), time.monotonic()
        if has_all := now >= self._all_due_at:
            self._all_due_at = now + _MIN_PAUSE_SECONDS
        if not assigned.recorders:
            if folder := self._folders.get(self._path):
                for name in (_RECORDINGS, _DEATHS):
                    with suppress(OSError):
                        await asyncio.to_thread(folder.remove, name)
            return
        write = partial(_write, self._open(), Header.of(self._settings, assigned, pending))
        wanted = [each for each in histories if each.probe and (has_all or each.held_until > now)]
        saved = [SavedHistory.of(history) for history in wanted if history.ring.since is not None]
        await asyncio.to_thread(write, _DEATHS, [s for s in saved if (s.held_until or 0) > now])
        if has_all:
            due_at = self._all_due_at
            size = await asyncio.to_thread(write, _RECORDINGS, saved)
            if self._all_due_at == due_at:
                self._all_due_at = max(due_at, now + min(size / _BYTES_PER_SECOND, _MAX_PAUSE_SECONDS))

    def _open(self) -> StateFolder:
        if self._path not in self._folders:
            self._folders[self._path] = StateFolder(self._path)
        return self._folders[self._path]


def _write(folder: StateFolder, header: Header, name: str, saved: Sequence[SavedHistory]) -> int:
    models = itertools.chain([header], saved)
    return folder.write(name, (model.model_dump_json().encode() for model in models))
