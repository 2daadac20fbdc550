"""Keeps the flight recorder's state on disk, for the next agent on this node."""

import asyncio
import itertools
import logging
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from fleetprof.model.recorders import Assignments, ReportedExit
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.saved import FORMAT, Header, SavedHistory, digest
from fleetprof_workers.agent.flight.state_folder import StateFolder
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.agent.supervised.runner import first_of

log = logging.getLogger(__name__)

# The first has everything. The second has only the deaths that have yet to be stored, so it can be written
# at once. It is never the older of the two.
_RECORDINGS, _DEATHS = f"all.{FORMAT}", f"deaths.{FORMAT}"
# The larger the recordings, the less often they are written.
_BYTES_PER_SECOND, _MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 100_000, 15.0, 600.0
# Nothing that is older can be asked for. It also clears away the files of other formats.
_MAX_AGE_SECONDS = 2 * 86400


class State(NamedTuple):
    assigned: Assignments
    pending: Sequence[ReportedExit]
    histories: Sequence[History]


class Archive:
    """Recording goes on whatever happens to the disk."""

    def __init__(self, settings: AgentSettings, state: Callable[[], State]) -> None:
        self._settings, self._state = settings, state
        # A recording goes only to the service that ordered it.
        self._path = settings.state_dir / f"recordings-{digest([settings.node_id, settings.url.rstrip('/')])}"
        self._folder: StateFolder | None = None
        self._has_news = asyncio.Event()
        self._all_due_at = 0.0
        self._is_closing = False
        # Why the last write failed.
        self.problem = ""

    def load(self, is_admitted: Callable[[History], bool]) -> State | None:
        """If the operator's limits have changed, only the histories that are `is_admitted` now are kept."""
        self._clear_old_files()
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
            except (OSError, EOFError, zlib.error, ValueError) as error:
                log.warning("%s can't be read, and is ignored (%s)", self._path / name, type(error).__name__)
                continue
            header, shift = (
                then,
                None if then.boot_id == now.boot_id else then.clock_offset - now.clock_offset,
            )
            for history in (each.restored(then.assigned.recorders, shift) for each in saved):
                if then.policy == now.policy or is_admitted(history):
                    histories[history.process_key] = history
        if header is None:
            return None
        pending = [each for each in header.pending if each.process_key in histories]
        return State(header.assigned, pending, list(histories.values()))

    def _clear_old_files(self) -> None:
        """Also those of an earlier name or address, unless another agent is using them."""
        with suppress(OSError):
            for path in list(self._path.parent.glob(f"recordings-{'[0-9a-f]' * 16}")):
                is_unwanted = path == self._path and not self._settings.allow_recording
                with suppress(OSError), closing(StateFolder(path)) as folder:
                    folder.remove_older_than(0 if is_unwanted else _MAX_AGE_SECONDS)
                    # It fails unless the folder is empty.
                    path.rmdir()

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
        if self._folder:
            self._folder.close()

    async def _save(self) -> None:
        (assigned, pending, histories), now = self._state(), time.monotonic()
        if has_all := now >= self._all_due_at:
            self._all_due_at = now + _MIN_PAUSE_SECONDS
        if not assigned.recorders:
            for name in (_RECORDINGS, _DEATHS) if self._folder else ():
                with suppress(OSError):
                    await asyncio.to_thread(self._open().remove, name)
            return
        header = Header.of(self._settings, assigned, pending)
        wanted = [each for each in histories if each.probe and (has_all or each.held_until > now)]
        saved = [SavedHistory.of(history) for history in wanted if history.ring.since is not None]
        await asyncio.to_thread(self._write, _DEATHS, header, [s for s in saved if (s.held_until or 0) > now])
        if has_all:
            due_at = self._all_due_at
            size = await asyncio.to_thread(self._write, _RECORDINGS, header, saved)
            if self._all_due_at == due_at:
                self._all_due_at = max(due_at, now + min(size / _BYTES_PER_SECOND, _MAX_PAUSE_SECONDS))

    def _write(self, name: str, header: Header, saved: Sequence[SavedHistory]) -> int:
        models = itertools.chain([header], saved)
        return self._open().write(name, (model.model_dump_json().encode() for model in models))

    def _open(self) -> StateFolder:
        self._folder = self._folder or StateFolder(self._path)
        return self._folder
