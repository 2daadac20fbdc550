"""An RQ worker that holds many jobs at once.

RQ's own workers run one job at a time, and a job that only fired a future would count as finished while its
capture could still be lost. Here a job stays `started`, on a lease, until its result is in Redis.
"""

import logging
import math
import queue
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rq.worker import SimpleWorker, WorkerStatus

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.store import keys
from fleetprof.store.connection import connect
from fleetprof.store.health import WorkerReports
from fleetprof.store.jobs import CaptureJob, CaptureQueue
from fleetprof.store.leases import SLICE, Leases
from fleetprof.store.scripts import translated_errors
from fleetprof_workers.dispatcher.calls import Call, Calls
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.vitals import WorkerVitals

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
# Room beyond `max_in_flight` for single requests, so that they never wait behind a batch.
_SINGLE_HEADROOM = 1.1
_WRITE_BYTES = 16 * 2**20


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
        self._leases = Leases(self.connection, self.name, settings.lease_seconds)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._calls = Calls(settings, self._inbox.put)
        self._vitals = WorkerVitals(WorkerReports(self.connection, self.name))
        self._may_have_work = True
        self._to_recheck: set[str] = set()
        self._next_tick = self._next_renewal = 0.0
        self._store_trouble: str | None = None

    def _set_ip_address(self, connection: Any) -> None:
        # RQ would ask Redis, which may not be up yet.
        self.ip_address = "unknown"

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
        self._stop_requested = True
        self._inbox.put(lambda: None)

    def teardown(self) -> None:
        with suppress(FleetprofError), translated_errors():
            while self._calls.ended:
                self._store_endings()
            self._leases.hand_back(list(self._calls.held))
            self._vitals.withdraw()
            self.register_death()  # type: ignore[no-untyped-call]
        self._calls.close()

    def _listen(self) -> None:
        while True:
            with suppress(FleetprofError):
                for profiling_id in self._leases.announcements():
                    # Said here, so that a new request needn't wait behind the replies in the inbox.
                    self._may_have_work = True
                    self._inbox.put(partial(self._announced, profiling_id))
            time.sleep(_TICK_SECONDS)

    def _announced(self, profiling_id: str) -> None:
        if profiling_id in self._calls.held:
            self._to_recheck.add(profiling_id)

    def _take_events(self) -> None:
        busy = (self._may_have_work or self._calls.ended) and not self._store_trouble
        with suppress(queue.Empty):
            self._inbox.get(timeout=0 if busy else max(self._next_tick - time.monotonic(), 0))()
            for _ in range(min(self._inbox.qsize(), SLICE)):
                self._inbox.get_nowait()()

    def _step(self) -> None:
        now = time.monotonic()
        if self._store_trouble and now < self._next_tick:
            return
        try:
            if now >= self._next_tick:
                self._next_tick = now + _TICK_SECONDS
                with self._vitals.tick(self._next_tick):
                    self._tick(now)
            if self._to_recheck:
                self._renew([id for id in self._to_recheck if id in self._calls.held])
                self._to_recheck.clear()
            self._store_endings()
            self._claim()
        except FleetprofError as error:
            if error.code == ErrorCode.UNSUPPORTED_DATA:
                raise
            # Calls go on meanwhile, and their endings wait here until they can be stored.
            if self._store_trouble != error.detail:
                log.warning("%s %s Will keep trying.", error.detail, error.remedy)
            self._store_trouble = error.detail
            self._next_renewal = 0.0
        else:
            if self._store_trouble:
                log.info("Redis is back")
            self._store_trouble = None

    def _tick(self, now: float) -> None:
        if now >= self._next_renewal:
            self._leases.check()
            with self._vitals.phase("renew"):
                self._renew(list(self._calls.held))
            self._report_to_rq()
            self._next_renewal = now + self._settings.lease_seconds / 4
        if len(self._calls.held) >= self._settings.max_in_flight:
            self._leases.say_full()
        self._vitals.report_if_due(now, len(self._calls.held))
        with self._vitals.phase("requeue"):
            self._leases.requeue_expired()
        with self._vitals.phase("agents"):
            self._calls.check_agents()
        unrouted = self._calls.unrouted()
        for start in range(0, len(unrouted), SLICE):
            some = unrouted[start : start + SLICE]
            routes = self._leases.reroute([(call.id, instance) for call, instance in some])
            for (call, _), route in zip(some, routes, strict=True):
                if route:
                    self._calls.send(call, route)
                else:
                    self._to_recheck.add(call.id)
        self._may_have_work = True

    def _report_to_rq(self) -> None:
        """Keeps this worker in `rq info`. It registers anew each time, in case Redis has lost it."""
        # A full Redis refuses this, which must not stop the work that would free it.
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
        for id, state in list(self._leases.renew(ids)):
            call = self._calls.held[id]
            if state in ("cancel", "deleted") and not call.ending:
                self._calls.cancel(call)
            # An ending goes to the store all the same, which knows whether it still counts.
            if state in ("lost", "deleted") and not call.ending:
                self._calls.forget([call], release=state == "deleted")

    def _store_endings(self) -> None:
        calls: list[Call] = []
        size = 0
        for call in self._calls.ended.values():
            assert call.ending
            if calls and (len(calls) == SLICE or size + len(call.ending.result) > _WRITE_BYTES):
                break
            calls.append(call)
            size += len(call.ending.result)
        if not calls:
            return
        endings = [call.ending for call in calls if call.ending]
        with self._vitals.phase("store"):
            settled = self._leases.finish(endings)
        for ending, done in zip(endings, settled, strict=True):
            if done:
                code = ending.outcome.error.code if ending.outcome.error else ""
                log.info(f"{ending.status} {code}".strip(), extra={"profiling_id": ending.profiling_id})
        for release in (True, False):
            self._calls.forget(
                [c for c, done in zip(calls, settled, strict=True) if done == release], release=release
            )
        if len(self._calls.held) + len(calls) >= self._settings.max_in_flight:
            self._may_have_work = True

    def _claim(self) -> None:
        if not self._may_have_work:
            return
        held, most = len(self._calls.held), self._settings.max_in_flight
        singles, members = min(SLICE, math.ceil(most * _SINGLE_HEADROOM) - held), min(SLICE, most - held)
        self._may_have_work = False
        with self._vitals.phase("claim"):
            claims = self._leases.claim(singles, members) if singles > 0 else []
        self._vitals.queue_waits.extend(claim.route.age_seconds for claim in claims)
        if len(claims) == SLICE:
            self._may_have_work = True
        for claim in claims:
            self._calls.add(claim.route, job_is_ours=claim.job_is_ours)
