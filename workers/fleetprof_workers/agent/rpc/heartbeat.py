"""The agent's control loop. Every heartbeat is a whole registration, and its readings follow."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress

import httpx

from fleetprof.common import tls
from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import is_loopback
from fleetprof.model.codes import ErrorCode
from fleetprof.model.health import AgentVitals, VitalsReceipt
from fleetprof.model.nodes import HEARTBEAT_SECONDS, SILENT_AFTER_SECONDS, Registration
from fleetprof_workers.agent.rpc.vitals import MeasuredReporter
from fleetprof_workers.agent.settings import AgentSettings

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.05
_SWEEP_SECONDS = 30.0
# A stall this long is reported at once, whatever pause the API has asked for.
_STALL_SECONDS = 1.0


class Heartbeat:
    def __init__(
        self, settings: AgentSettings, registration: Registration, reporter: MeasuredReporter
    ) -> None:
        self._settings, self._registration, self._reporter = settings, registration, reporter
        self._readings = reporter.readings
        self._next_sweep = self._next_report = 0.0
        self._answered_at: float | None = None
        url = httpx.URL(settings.url)
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {settings.token}"},
            timeout=10,
            verify=ssl.create_default_context(cafile=settings.ca_file) if url.scheme == "https" else False,
            trust_env=not is_loopback(url.host),
        )
        self._has_registered = False
        self._give_up_at = time.monotonic() + SILENT_AFTER_SECONDS + HEARTBEAT_SECONDS

    async def run(self) -> None:
        """Raises only where the first registration is refused. Later, trouble is logged and outlasted."""
        pause = _FIRST_RETRY_SECONDS
        complaint: str | None = ""
        while True:
            with self._readings.loop():
                problem = await self._turn()
            if problem is None:
                if complaint is not None:
                    log.info("registered as %s with %s", self._settings.node_id, self._settings.url)
                self._has_registered, pause, complaint = True, _FIRST_RETRY_SECONDS, None
                await self._readings.sleep(HEARTBEAT_SECONDS)
                continue
            # The API is often a moment behind us at start, which is not worth a warning.
            if problem != complaint and pause >= 1:
                log.warning("can't register with %s, and will keep trying: %s", self._settings.url, problem)
                complaint = problem
            await self._readings.sleep(pause)
            pause = min(pause * 1.2, HEARTBEAT_SECONDS)

    async def sign_off(self) -> None:
        self._registration.stopping = True
        # Even where none was answered: a first registration may have arrived all the same.
        with suppress(TimeoutError, FleetprofError):
            await asyncio.wait_for(self._beat(), 1)
        await self._http.aclose()

    async def _turn(self) -> str | None:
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
        """Apart from the heartbeat, so that a refusal of the readings never takes the node offline."""
        ours = self._registration
        report = AgentVitals(instance=ours.instance, secret=ours.secret, vitals=self._reporter.vitals())
        with suppress(httpx.HTTPError, ValueError):
            reply = await self._http.put(
                f"/api/v1/nodes/{self._settings.node_id}/vitals",
                content=report.model_dump_json(),
                timeout=HEARTBEAT_SECONDS,
            )
            self._next_report = time.monotonic() + VitalsReceipt.model_validate_json(reply.content).pause

    async def _beat(self) -> str | None:
        """What went wrong, if anything."""
        try:
            response = await self._http.put(
                f"/api/v1/nodes/{self._settings.node_id}", json=self._registration.model_dump(mode="json")
            )
        except httpx.HTTPError as error:
            if not (trouble := tls.explain(error, self._settings.url, "--ca-file")):
                return str(error) or type(error).__name__
            if self._has_registered:
                return " ".join(trouble)
            raise FleetprofError(ErrorCode.SERVICE_UNREACHABLE, *trouble) from error
        if response.is_success:
            return None
        try:
            body = response.json()
            refusal = FleetprofError(body["code"], body["detail"], body["remedy"])
        except (ValueError, KeyError, TypeError):
            return f"it answered HTTP {response.status_code}, and not as a fleetprof API would"
        # A dead predecessor's claim on the node id lapses soon.
        may_pass = refusal.code == ErrorCode.NODE_CONFLICT and time.monotonic() < self._give_up_at
        if response.status_code in (401, 403, 409, 422) and not (self._has_registered or may_pass):
            raise refusal
        return str(refusal)
