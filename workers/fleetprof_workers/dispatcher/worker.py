"""An RQ worker that holds many jobs at once.

RQ's own workers run one job at a time. A job that only started a gRPC call would count as finished while its
capture could still be lost. So here a job stays `started`, under a lease, until its result is in Redis.
"""

import logging
import math
import queue
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from rq.worker import SimpleWorker, WorkerStatus

from fleetprof.agent_client import Callback
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.store import keys
from fleetprof.store.connection import connect
from fleetprof.store.jobs import CaptureJob, CaptureQueue
from fleetprof.store.records import SLICE
from fleetprof.store.scripts import translated_errors
from fleetprof.store.worker_store import Completion, WorkerStore
from fleetprof_workers.dispatcher.calls import Call, Calls
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.vitals import WorkerVitals

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
# Room beyond `max_in_flight` for single requests, so that they never wait behind a batch.
_SINGLE_HEADROOM = 1.1
_WRITE_BYTES = 16 * 2**20
# How long agents keep results that the primary has stored and no replica has.
_UNREPLICATED_SECONDS = 60.0


class CaptureWorker(SimpleWorker):
    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__(
            [keys.SINGLE_QUEUE, keys.BATCH_QUEUE],
            connection=connect(settings.redis_url),
            job_class=CaptureJob,
            queue_class=CaptureQueue,
            serializer="json",
        )
        self._settings = settings
        self._store = WorkerStore(self.connection, self.name, settings.lease_seconds)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._calls = Calls(settings, self._defer)
        self._vitals = WorkerVitals(self._store)
        self._may_have_work = True
        self._to_recheck: set[str] = set()
        self._next_tick = self._next_renewal = 0.0
        self._released_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._store_error: str | None = None
        self._stopped_by = "an error"

    def _set_ip_address(self, connection: Any) -> None:
        # RQ would ask Redis, which may not be up yet.
        self.ip_address = "unknown"

    def _set_connection(self, connection: Any) -> Any:
        # RQ would raise the socket's timeout to seven minutes, so a Redis that hangs would hang us too.
        return connection

    def work(self, *args: Any, **kwargs: Any) -> bool:
        """Runs until SIGINT or SIGTERM, and then hands its jobs back at once."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.request_stop)
        threading.Thread(target=self._listen, name="announcements", daemon=True).start()
        try:
            while not self._stop_requested:
                self._take_events()
                self._step()
        finally:
            self.teardown()
        return True

    def request_stop(self, signum: int, frame: Any) -> None:
        self._stop_requested, self._stopped_by = True, signal.Signals(signum).name
        self._inbox.put(lambda: None)

    def teardown(self) -> None:
        with suppress(FleetprofError), translated_errors():
            while self._calls.completed:
                self._store_completions()
            self._store.hand_back(list(self._calls.held))
            self._release_results(time.monotonic())
            self._store.report_vitals(self._vitals.vitals(calls_in_flight=0), self._stopped_by)
            self.register_death()  # type: ignore[no-untyped-call]
        self._calls.close()

    def _defer(self, callback: Callback) -> Callback:
        return lambda future: self._inbox.put(partial(callback, future))

    def _listen(self) -> None:
        while True:
            with suppress(FleetprofError):
                for message in self._store.announcements():
                    # Set on this thread, so that a new request doesn't wait behind the replies in the inbox.
                    self._may_have_work = True
                    self._inbox.put(partial(self._on_announcement, message))
            time.sleep(_TICK_SECONDS)

    def _on_announcement(self, message: str) -> None:
        if message.startswith(keys.CANCELLED_BATCH):
            batch_id = message.removeprefix(keys.CANCELLED_BATCH)
            self._calls.cancel(call for call in self._calls.held.values() if call.batch_id == batch_id)
        else:
            self._to_recheck.add(message)

    def _take_events(self) -> None:
        busy = (self._may_have_work or self._calls.completed) and not self._store_error
        with suppress(queue.Empty):
            self._inbox.get(timeout=0 if busy else max(self._next_tick - time.monotonic(), 0))()
            for _ in range(min(self._inbox.qsize(), SLICE)):
                self._inbox.get_nowait()()

    def _step(self) -> None:
        now = time.monotonic()
        if self._store_error and now < self._next_tick:
            return
        try:
            if now >= self._next_tick:
                self._next_tick = now + _TICK_SECONDS
                with self._vitals.tick(self._next_tick):
                    self._tick(now)
            if self._to_recheck:
                self._renew([id for id in self._to_recheck if id in self._calls.held])
                self._to_recheck.clear()
            self._store_completions()
            self._claim()
        except FleetprofError as error:
            if error.code == ErrorCode.UNSUPPORTED_DATA:
                raise
            # Calls continue, and their completions stay in memory until Redis accepts them.
            if self._store_error != error.detail:
                log.warning("%s %s Will keep trying.", error.detail, error.remedy)
            self._store_error = error.detail
            self._next_renewal = 0.0
        else:
            if self._store_error:
                log.info("Redis is back")
            self._store_error = None

    def _tick(self, now: float) -> None:
        self._store.follow_primary()
        if now >= self._next_renewal:
            self._store.check()
            with self._vitals.phase("renew"):
                self._renew(list(self._calls.held))
            self._report_to_rq()
            self._next_renewal = now + self._settings.lease_seconds / 4
        if len(self._calls.held) >= self._settings.max_in_flight:
            self._store.mark_full()
        self._vitals.report_if_due(now, len(self._calls.held))
        with self._vitals.phase("requeue"):
            self._store.requeue_expired()
        with self._vitals.phase("agents"):
            self._release_results(now)
            self._calls.check_agents()
        retries = self._calls.due_for_retry()
        for start in range(0, len(retries), SLICE):
            some = retries[start : start + SLICE]
            captures = self._store.refresh(
                [(call.id, instance, call.handed_back_by) for call, instance in some]
            )
            for (call, _), capture in zip(some, captures, strict=True):
                if capture:
                    self._calls.send(call, capture)
                else:
                    self._to_recheck.add(call.id)
        self._may_have_work = True

    def _release_results(self, now: float) -> None:
        """Agents keep their copies until a failover can't undo ours. Once a tick, off each request's path."""
        if self._calls.unreleased:
            settled = self._store.settled(list(self._calls.unreleased))
            if not self._store.is_replicated() and now < self._released_at + _UNREPLICATED_SECONDS:
                return
            self._calls.release_results(settled)
        self._released_at = now

    def _report_to_rq(self) -> None:
        """Keeps this worker listed in `rq info`, and registers it again if Redis has lost it."""
        # A full Redis refuses these writes, and the worker must keep running anyway.
        with suppress(FleetprofError), translated_errors():
            if not self.connection.hexists(self.key, "birth"):
                self.connection.delete(self.key)
                self.register_birth()  # type: ignore[no-untyped-call]
                log.info("worker %s is ready", self.name)
            with self.connection.pipeline() as pipeline:
                self.set_state(
                    WorkerStatus.BUSY.value if self._calls.held else WorkerStatus.IDLE.value, pipeline
                )
                self.heartbeat(int(self._settings.lease_seconds) + 1, pipeline)
                pipeline.execute()

    def _renew(self, ids: list[str]) -> None:
        by_state: dict[str, list[Call]] = defaultdict(list)
        for id, state in list(self._store.renew(ids)):
            # A completion is still sent to the store, which decides whether to accept it.
            if not (call := self._calls.held[id]).completion:
                by_state[state].append(call)
        self._calls.cancel([*by_state["cancel"], *by_state["deleted"]])
        self._calls.forget(by_state["lost"], release=False)
        self._calls.forget(by_state["deleted"], release=True)

    def _store_completions(self) -> None:
        completions: list[Completion] = []
        size = 0
        for call in self._calls.completed.values():
            assert call.completion
            size += len(call.completion.result)
            if completions and (len(completions) == SLICE or size > _WRITE_BYTES):
                break
            completions.append(call.completion)
        if not completions:
            return
        with self._vitals.phase("store"):
            if len(completions) < SLICE:
                stored = self._store.finish(completions)
            else:
                # In a flood, Redis stores these while we read the next replies.
                storing = self._writer.submit(self._store.finish, completions)
                with suppress(queue.Empty):
                    while not storing.done():
                        self._inbox.get_nowait()()
                stored = storing.result()
        calls: dict[bool, list[Call]] = {True: [], False: []}
        for completion, is_stored in zip(completions, stored, strict=True):
            calls[is_stored].append(self._calls.held[completion.profiling_id])
            if is_stored:
                error, extra = completion.outcome.error, {"profiling_id": completion.profiling_id}
                log.info(f"{completion.status} {error.code}" if error else completion.status, extra=extra)
        self._calls.forget(calls[True], release=True)
        self._calls.forget(calls[False], release=False)
        if len(self._calls.held) + len(completions) >= self._settings.max_in_flight:
            self._may_have_work = True

    def _claim(self) -> None:
        if not self._may_have_work:
            return
        held, limit = len(self._calls.held), self._settings.max_in_flight
        singles, members = min(SLICE, math.ceil(limit * _SINGLE_HEADROOM) - held), min(SLICE, limit - held)
        self._may_have_work = False
        with self._vitals.phase("claim"):
            claims = self._store.claim(singles, members) if singles > 0 else []
        self._vitals.queue_waits.extend(claim.age_seconds for claim in claims)
        if len(claims) == SLICE:
            self._may_have_work = True
        for claim in claims:
            self._calls.add(claim)
