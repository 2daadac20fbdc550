"""Decides which processes are recorded, and keeps their histories."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import cache, partial

from fleetprof.common.errors import FleetprofError
from fleetprof.model.probe import ListedProcess, NodeListing
from fleetprof.model.recorders import (
    RECORDING_RATE,
    Assignment,
    Assignments,
    RecorderStatus,
    RecordingStatus,
    ReportedExit,
)
from fleetprof.model.selection import Term, selects, terms_of
from fleetprof.profile.process_exit import Exit
from fleetprof_workers.agent.flight import deaths
from fleetprof_workers.agent.flight.archive import Archive, State
from fleetprof_workers.agent.flight.budget import Budget
from fleetprof_workers.agent.flight.exit_watch import ExitWatch, SigtermHandler, is_dying, oom_kills_since
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.reader_link import ReaderLink
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.labels import with_node_labels
from fleetprof_workers.probe.samplers.builtin.reader.messages import FlightPlan, FlightReport, ReaderFailure
from fleetprof_workers.probe.samplers.builtin.timeline import wall_time
from fleetprof_workers.probe.supervised.runner import first_of

log = logging.getLogger(__name__)

MAX_PROCESSES = 500
_SCAN_SECONDS = 2.0
_SLOWED_RATE = 0.8 * RECORDING_RATE
# For a process that the reader has refused.
_RETRY_SECONDS = 60.0
# How much of a recording is read to tell where its process had stayed.
_EXAMINED_SECONDS = 60.0
_CATCH_UP_SECONDS, _ASK_SECONDS = 2.0, 0.03
_LAST_TICK_SECONDS = 0.2
# How long the last samples of a dead process are kept: until an API has the death, and then for a worker.
_HOLD_SECONDS, _COLLECT_SECONDS = 86400.0, 900.0


def _count_recorded(status: RecorderStatus, history: History) -> None:
    status.processes += 1
    status.rate = min(history.rate, RECORDING_RATE if status.rate is None else status.rate)
    if history.rate < _SLOWED_RATE and not history.is_spared:
        if not status.slowed or history.rate < status.slowest_rate:
            status.slowest_pid, status.slowest_rate = history.target.pid, history.rate
            status.limited_by = "memory" if history.wanted_rate < RECORDING_RATE else "cpu"
        status.slowed += 1


def _has_ended(history: History) -> bool:
    """Its key tells it from a process of a later boot that has the same pid and start time."""
    return not history.target.is_alive() or str(history.target.key) != history.process_key


class FlightRecorder:
    def __init__(self, settings: AgentSettings, scan: Callable[[list[Term]], Awaitable[NodeListing]]) -> None:
        self.settings, self._scan = settings, scan
        self._assigned = Assignments()
        # By process key, and the followed ones by serial number.
        self._histories: dict[str, History] = {}
        self._followed: dict[int, History] = {}
        self._serials = itertools.count()
        self._link = ReaderLink(self._take_report, self._renumber_all)
        self._budget, self._pending = Budget(settings), deaths.PendingExits()
        self._has_changed = asyncio.Event()
        self._archive = Archive(
            settings, lambda: State(self._assigned, self._pending.exits, self.histories())
        )
        self._is_stopping = False

    def restore(self) -> None:
        """Takes over from the last agent. Call it before any request can come, and for a new service."""
        if not (state := self._archive.load(self._readmit)):
            return
        self._assigned, self._pending.exits = state.assigned, list(state.pending)
        for history in state.histories:
            if history.exit or self._readmit(history) or _has_ended(history):
                self._histories[history.process_key] = history
        for history in self._histories.values():
            if history.exit:
                continue
            if _has_ended(history):
                ended = Exit(time=wall_time(history.ring.until), unwatched=True)
                self._on_exit(history, ended, history.ring.until)
            else:
                self._watch(history)
        self._budget.enforce(self._histories.values())

    def stop(self) -> None:
        """`run` then saves the recordings, and returns."""
        self._is_stopping = True
        self._has_changed.set()

    def assign(self, assigned: Assignments) -> None:
        """The API's answer to a heartbeat. It holds until the next, however long that takes."""
        if self._archive.belong_to(assigned.service_id):
            self._change_service()
        for key in assigned.stored_exits:
            if history := self._histories.get(key):
                history.held_until = time.monotonic() + _COLLECT_SECONDS
        self._pending.remove(assigned.stored_exits)
        if (assigned.recorders, assigned.paused) != (self._assigned.recorders, self._assigned.paused):
            self._pending.keep_only({recorder.name for recorder in assigned.recorders})
            self._has_changed.set()
            self._archive.save_soon(everything=True)
        elif assigned.stored_exits:
            self._archive.save_soon()
        self._assigned = assigned

    def _change_service(self) -> None:
        """What another service ordered stays in its own folder."""
        for history in self.histories():
            # So that an examination that is under way reports nothing.
            history.recorders = []
            self._forget(history)
        self._send_plan()
        self.restore()
        self._has_changed.set()
        self._archive.save_soon(everything=True)

    def status(self) -> RecordingStatus:
        by_name = {
            recorder.name: RecorderStatus(exits_capped=self._pending.capped[recorder.name])
            for recorder in self._assigned.recorders
        }
        for history in self._histories.values():
            for status in filter(None, (by_name.get(recorder.name) for recorder in history.recorders)):
                if history.obstacle and not history.exit:
                    status.unreadable += 1
                    status.example = f"Pid {history.target.pid} {history.obstacle}"[:500]
                elif history.serial is not None and history.probe is not None:
                    _count_recorded(status, history)
        return RecordingStatus(
            recorders=by_name,
            memory_bytes=self._budget.used_bytes,
            # A worker couldn't collect them from an agent that is stopping. The next agent reports them.
            exits=list(self._pending.exits) if self._archive.knows_service and not self._is_stopping else [],
            not_saved=self._archive.problem,
        )

    def get(self, process_key: str) -> History | None:
        return self._histories.get(process_key)

    def histories(self) -> list[History]:
        return list(self._histories.values())

    async def catch_up(self, history: History, moment: float) -> None:
        """Waits until its ring reaches `moment`, or will get nothing more."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while history.serial is not None and history.ring.until < moment and time.monotonic() < deadline:
            self._link.ask(history.serial)
            await asyncio.sleep(_ASK_SECONDS)
        if history.examination and history.examination is not asyncio.current_task():
            await asyncio.shield(history.examination)

    async def run(self) -> None:
        saving = asyncio.create_task(self._archive.run())
        try:
            while not self._is_stopping:
                self._has_changed.clear()
                try:
                    if self._assigned.recorders or self._histories:
                        await self._update()
                except Exception:
                    log.exception("unexpected error in the flight recorder")
                await first_of(self._has_changed, timeout=_SCAN_SECONDS)
            now = time.monotonic()
            await asyncio.gather(
                *(self.catch_up(history, now - _LAST_TICK_SECONDS) for history in self.histories())
            )
            self._archive.close()
            await saving
        finally:
            saving.cancel()
            self._link.close()

    async def _update(self) -> None:
        terms = terms_of(recorder.selector for recorder in self._assigned.recorders)
        listed = {process.process_key: process for process in (await self._scan(terms)).processes}
        recorders = {recorder.name: recorder for recorder in self._assigned.recorders}
        for key, process in listed.items():
            met = {terms[index] for index in process.met_terms}
            wanted = [each for each in recorders.values() if selects(each.selector, process, met)]
            if history := self._histories.get(key):
                history.recorders = wanted
                self._rename(history, process)
            elif wanted:
                self._admit(process, wanted)
        read_counter = cache(cgroups.read_oom_counter)
        for key, history in list(self._histories.items()):
            history.recorders = [recorders[each.name] for each in history.recorders if each.name in recorders]
            # A process that is exiting is not listed either, but it has no command line.
            is_unlisted = key not in listed and history.target.is_alive()
            is_hidden = is_unlisted and any(procfs.arguments(history.target.pid))
            is_spent = history.exit and history.serial is None and history.ring.since is None
            if not history.recorders or is_hidden or is_spent:
                self._forget(history)
            elif watch := history.exit_watch:
                watch.poll(read_counter)
                history.oom_counts = watch.oom_counts
                self._follow_if_due(history)
        self._budget.enforce(self._histories.values())
        self._send_plan()

    def _admit(self, process: ListedProcess, recorders: list[Assignment]) -> None:
        try:
            target = checks.admit(self.settings.probe, process.pid, process_key=process.process_key)
        except FleetprofError as error:
            log.debug("pid %d is not recorded: %s", process.pid, error.detail)
            return
        history = self._histories[process.process_key] = History(target, process.process_key, recorders)
        self._watch(history)

    def _watch(self, history: History) -> None:
        history.exit_watch = ExitWatch(history.target, partial(self._on_exit, history))
        history.oom_counts = history.exit_watch.oom_counts

    def _rename(self, history: History, process: ListedProcess) -> None:
        """A worker can set its title or its rank after it was first seen."""
        target = history.target
        labels = with_node_labels(target.labels, self.settings.labels)
        if not history.exit and (process.command, dict(process.labels)) != (target.command, labels):
            self._readmit(history)

    def _readmit(self, history: History) -> bool:
        """Whether it still runs and passes the checks. If so, what is known of it is renewed."""
        try:
            target = checks.admit(self.settings.probe, history.target.pid, process_key=history.process_key)
        except FleetprofError:
            return False
        if not is_dying(target):
            history.target, target.python = target, history.target.python
        return True

    def _follow_if_due(self, history: History) -> None:
        if self._assigned.paused or history.exit:
            self._unfollow(history)
        elif history.serial is None and time.monotonic() >= history.retry_at:
            if len(self._followed) >= MAX_PROCESSES:
                history.obstacle = f"is past the limit of {MAX_PROCESSES} recorded processes on a node"
                return
            # It may run another program by now, which has to pass the checks too.
            if (history.probe or history.obstacle) and not self._readmit(history):
                return
            history.serial = next(self._serials)
            self._followed[history.serial] = history

    def _unfollow(self, history: History) -> None:
        if history.serial is not None:
            del self._followed[history.serial]
            history.unfollow()

    def _renumber_all(self) -> None:
        for history in list(self._followed.values()):
            self._unfollow(history)
        self._send_plan()
        self._has_changed.set()

    def _forget(self, history: History) -> None:
        self._unfollow(history)
        if history.exit_watch:
            history.exit_watch.close()
        self._pending.remove([history.process_key])
        del self._histories[history.process_key]

    def _send_plan(self) -> None:
        processes = [
            (serial, history.target.pid, history.target.start_ticks, history.wanted_rate)
            for serial, history in self._followed.items()
        ]
        budget = self._budget
        native = [s for s, history in self._followed.items() if any(r.native for r in history.recorders)]
        self._link.follow(
            FlightPlan(
                action="follow",
                processes=processes,
                limits=budget.limits,
                max_codes=budget.max_codes,
                native=native,
            )
        )

    def _take_report(self, report: FlightReport) -> None:
        lower_rates = {serial: (rate, is_spared) for serial, rate, is_spared in report["lower_rates"]}
        for serial, followed in self._followed.items():
            followed.rate, followed.is_spared = lower_rates.get(serial, (report["rate"], False))
        for entry in report["entries"]:
            if not (history := self._followed.get(entry["serial"])):
                continue
            if "probe" in entry:
                history.probe, history.obstacle = entry["probe"], ""
                history.target.python = entry["probe"]["python"]
            elif "failure" in entry:
                self._fail(history, entry["failure"])
            else:
                history.add(entry["message"])
                if entry["message"]["end"]:
                    self._unfollow(history)

    def _fail(self, history: History, failure: ReaderFailure) -> None:
        self._unfollow(history)
        if failure["failure"] in ("unknown", "refused"):
            history.obstacle, history.retry_at = failure["detail"], time.monotonic() + _RETRY_SECONDS

    def _on_exit(self, history: History, ended: Exit, at: float | None = None) -> None:
        handler = history.exit_watch.handler if history.exit_watch else None
        history.exit, history.ended_at, history.exit_watch = ended, at or time.monotonic(), None
        kills = oom_kills_since(history.oom_counts) if deaths.may_be_oom_kill(ended) else None
        # If no agent was running, a count that other processes share is no evidence about this one.
        history.oom_kills = kills if kills and (kills.is_own or not ended.unwatched) else None
        history.examination = asyncio.create_task(self._examine(history, handler))

    async def _examine(self, history: History, handler: SigtermHandler | None) -> None:
        assert history.exit and history.ended_at
        await self.catch_up(history, math.inf)
        ended, ended_at = history.exit, history.ended_at
        if (kills := history.oom_kills) and deaths.is_oom_victim(history, kills, self._histories.values()):
            ended.oom_killed, ended.oom_inferred = True, not kills.is_own
        chunks = history.ring.chunks_between(ended_at - _EXAMINED_SECONDS, math.inf)
        try:
            ended = history.exit = await asyncio.to_thread(
                deaths.examined, ended, ended_at, history.target, chunks, handler
            )
        except Exception:
            log.exception("unexpected error in the last samples of pid %d", history.target.pid)
        if (trouble := deaths.trouble_of(ended)) and chunks and not self._assigned.paused:
            for recorder in history.recorders:
                reported = ReportedExit(
                    recorder=recorder.name,
                    process_key=history.process_key,
                    pid=history.target.pid,
                    time=ended.time,
                    detail=ended.sentence,
                    trouble=trouble,
                )
                if not recorder.for_stalls and self._pending.add(reported):
                    history.held_until = ended_at + _HOLD_SECONDS
                    self._archive.save_soon()
