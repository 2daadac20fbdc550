"""The agent's control loop. Each heartbeat sends the node's full registration, and then its readings."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

import httpx
from pydantic import BaseModel, ValidationError

from fleetprof.client.api import Failure, Send
from fleetprof.client.config import Address
from fleetprof.client.session import AsyncSession
from fleetprof.common.errors import FleetprofError, ServiceUnavailable
from fleetprof.common.masking.fields import mask_model
from fleetprof.common.tls import check_ca_file
from fleetprof.model.codes import ErrorCode
from fleetprof.model.health import AgentVitals, VitalsReceipt
from fleetprof.model.nodes import HEARTBEAT_SECONDS, SILENT_AFTER_SECONDS, Registration
from fleetprof.model.recorders import Assignments
from fleetprof.runtime.certificates import Reloaded
from fleetprof_workers.agent.rpc.service import Reporter
from fleetprof_workers.agent.settings import AgentSettings

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10.0
_FIRST_RETRY_SECONDS = 0.05
_SWEEP_SECONDS = 30.0
# An event-loop stall this long is reported at once, even if the API asked for a pause between reports.
_STALL_SECONDS = 1.0


class Heartbeat:
    def __init__(self, settings: AgentSettings, registration: Registration, reporter: Reporter) -> None:
        self._settings, self._registration, self._reporter = settings, registration, reporter
        self._readings = reporter.readings
        self._next_sweep = self._next_report = 0.0
        self._answered_at: float | None = None
        self._sessions = Reloaded(self._connect, *filter(None, [settings.ca_file]))
        self._session = self._sessions.current()
        self._has_registered = False
        self._give_up_at = time.monotonic() + SILENT_AFTER_SECONDS + HEARTBEAT_SECONDS

    def _connect(self, ca_file: Path | None = None) -> AsyncSession:
        trusted = str(check_ca_file(ca_file)) if ca_file else None
        address = Address(self._settings.url, self._settings.token, trusted, ca_setting="--ca-file")
        # The control loop does the retrying.
        return AsyncSession(address, _TIMEOUT_SECONDS, retry_for=0)

    async def run(self) -> None:
        """Raises only if the first registration is refused. Later failures are logged and retried."""
        pause = _FIRST_RETRY_SECONDS
        logged: str | None = ""
        while True:
            with self._readings.loop():
                problem = await self._iterate()
            if problem is None:
                if logged is not None:
                    log.info("registered as %s with %s", self._settings.node_id, self._settings.url)
                self._has_registered, pause, logged = True, _FIRST_RETRY_SECONDS, None
                await self._readings.sleep(HEARTBEAT_SECONDS)
                continue
            # The API often starts a moment after the agent, so the first retries are not logged.
            if problem != logged and pause >= 1:
                log.warning("can't register with %s, and will keep trying: %s", self._settings.url, problem)
                logged = problem
            await self._readings.sleep(pause)
            pause = min(pause * 1.2, HEARTBEAT_SECONDS)

    async def sign_off(self) -> None:
        self._registration.stopping = True
        # Send it even if no heartbeat was answered, since one may still have reached the API.
        with suppress(TimeoutError, FleetprofError):
            await asyncio.wait_for(self._beat(), 1)
        await self._session.close()

    async def _iterate(self) -> str | None:
        if (session := self._sessions.current()) is not self._session:
            earlier, self._session = self._session, session
            await earlier.close()
        if time.monotonic() >= self._next_sweep:
            with self._readings.phase("sweep"):
                self._reporter.ledger.sweep()
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        with self._readings.phase("heartbeat"):
            problem = await self._beat()
        if problem is None:
            now = time.monotonic()
            if self._answered_at is not None:
                self._readings.heartbeat_delays.append(now - self._answered_at - HEARTBEAT_SECONDS)
            self._answered_at = now
            if now >= self._next_report or self._readings.last_delay >= _STALL_SECONDS:
                with self._readings.phase("report"):
                    await self._report()
        return problem

    async def _report(self) -> None:
        """A request of its own, so that the node stays online even if the API refuses the readings."""
        ours = self._registration
        report = AgentVitals(instance=ours.instance, secret=ours.secret, vitals=self._reporter.vitals())
        with suppress(FleetprofError, ValueError):
            reply = await self._put("/vitals", report, HEARTBEAT_SECONDS)
            if not isinstance(reply, Failure):
                self._next_report = time.monotonic() + VitalsReceipt.model_validate_json(reply.content).pause

    async def _beat(self) -> str | None:
        """Returns why the heartbeat failed, or None."""
        flight = self._reporter.flight
        self._registration.recording = mask_model(flight.status()) if self._settings.allow_recording else None
        outcome = await self._put("", self._registration, _TIMEOUT_SECONDS)
        if not isinstance(outcome, Failure):
            # The reply has a body only if there are orders for recording.
            if outcome.content and self._settings.allow_recording:
                try:
                    flight.assign(Assignments.model_validate_json(outcome.content))
                except ValidationError:
                    return "its answer is not that of a fleetprof API"
            return None
        if not self._has_registered and self._is_permanent(outcome):
            raise outcome.error
        return outcome.reason

    def _is_permanent(self, failure: Failure) -> bool:
        if not failure.reply:
            return not failure.retryable
        # If a dead agent still holds this node id, its claim expires soon.
        if failure.error.code == ErrorCode.NODE_CONFLICT and time.monotonic() < self._give_up_at:
            return False
        is_from_api = not isinstance(failure.error, ServiceUnavailable)
        return is_from_api and failure.reply.status_code in (401, 403, 409, 422)

    async def _put(self, suffix: str, body: BaseModel, timeout: float) -> httpx.Response | Failure:
        request = Send(
            "PUT", f"/nodes/{self._settings.node_id}{suffix}", timeout, body.model_dump(mode="json")
        )
        return await self._session.run(self._session.api.attempt(request))
