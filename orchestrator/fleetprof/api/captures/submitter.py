"""Accepts captures. Every route and rule that starts a capture does it through this module."""

import hashlib
import json
import logging
from datetime import UTC, datetime

from fleetprof.api.auth.callers import Caller
from fleetprof.api.captures.batch_resolver import BatchResolver, too_many_targets
from fleetprof.api.fleet.locator import Locator
from fleetprof.api.fleet.processes import ProcessLister
from fleetprof.api.fleet.refusals import ProtocolGate
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import plural
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.options import MIN_DURATION, CaptureOptions
from fleetprof.model.protocol import PROTOCOL
from fleetprof.model.records import Page
from fleetprof.model.requests import BatchRequest, ProfileRequest, Selector, Submission
from fleetprof.model.triggers import TriggerInfo
from fleetprof.store.batches import Batches, PendingTargets
from fleetprof.store.records import Idempotency, Records
from fleetprof.store.stored_record import Spec, StoredRecord

log = logging.getLogger(__name__)


class Submitter:
    def __init__(
        self,
        settings: ApiSettings,
        records: Records,
        batches: Batches,
        locator: Locator,
        lister: ProcessLister,
        resolver: BatchResolver,
        gate: ProtocolGate,
    ) -> None:
        self._settings, self._records, self._batches = settings, records, batches
        self._locator, self._lister, self._resolver, self._gate = locator, lister, resolver, gate

    async def profile(self, caller: Caller, request: ProfileRequest, key: str | None = None) -> StoredRecord:
        spec, idempotency = self._spec(caller, request), _idempotency(caller, request, key)
        try:
            node = await self._locator.locate(caller, request)
            await self._gate.check(node)
        except FleetprofError as refusal:
            return await self._replay_or_raise(refusal, idempotency)
        spec.pid, spec.process_key, spec.node_labels = request.pid, request.process_key, node.labels
        target = PlannedTarget(node_id=node.node_id, pid=request.pid, process_key=request.process_key)
        spec.process = self._lister.describe(target).description()
        record = await self._records.submit(spec, node.node_id, request.retention, idempotency)
        log.debug("accepted from %s", caller.name, extra={"profiling_id": record.id})
        return record

    async def batch(
        self, caller: Caller, request: BatchRequest, key: str | None = None, caller_key: str = ""
    ) -> StoredRecord:
        spec, pending = self._batch_spec(caller, request, caller_key)
        note = str(request.selector)[:500] if request.selector else plural(len(pending.targets), "target")
        idempotency = _idempotency(caller, request, key)
        try:
            await self._gate.check()
        except FleetprofError as refusal:
            return await self._replay_or_raise(refusal, idempotency)
        record = await self._batches.submit(spec, pending, request.retention, idempotency, note)
        log.info("accepted from %s: %s", caller.name, note, extra={"batch_id": record.id})
        self._resolver.begin(record.id)
        return record

    async def _replay_or_raise(
        self, refusal: FleetprofError, idempotency: Idempotency | None
    ) -> StoredRecord:
        """The fleet may have changed since the first attempt was accepted."""
        if idempotency and (earlier := await self._records.replay(idempotency)):
            return earlier
        await self._records.require_captures_on()
        raise refusal

    async def dry_run(
        self, caller: Caller, request: BatchRequest, caller_key: str = ""
    ) -> Page[PlannedTarget]:
        plan, resolution, problem = await self._resolver.plan(*self._batch_spec(caller, request, caller_key))
        page = Page[PlannedTarget](items=plan.members, warnings=resolution.warnings)
        if problem:
            page.warnings.insert(0, problem.as_notice())
        if request.targets:
            await self._describe(caller, page)
        return page

    async def _describe(self, caller: Caller, page: Page[PlannedTarget]) -> None:
        """A plan asks the agents only about a selector, so targets that were named have no command yet."""
        named = [target for target in page.items if not target.error]
        nodes = Selector.model_construct(nodes=sorted({target.node_id for target in named}))
        listing = await self._lister.collect([nodes] if named else [], caller.token.labels)
        by_pid = {(process.node_id, process.pid): process for process in listing.processes}
        by_key = {process.process_key: process for process in listing.processes}
        for target in named:
            key = target.process_key
            if process := by_key.get(key) if key else by_pid.get((target.node_id, target.pid or 0)):
                target.pid, target.command, target.labels = process.pid, process.command, process.labels
        page.warnings += listing.warnings

    def _batch_spec(
        self, caller: Caller, request: BatchRequest, caller_key: str
    ) -> tuple[Spec, PendingTargets]:
        spec = self._spec(caller, request)
        spec.selector = request.selector.model_dump() if request.selector else None
        pending = PendingTargets(targets=request.targets or [], sample=request.sample, asker=caller_key)
        count = min(len(pending.targets), pending.sample or len(pending.targets))
        if count > self._settings.max_targets:
            raise too_many_targets(count, self._settings.max_targets)
        return spec, pending

    def _spec(self, caller: Caller, request: Submission) -> Spec:
        settings = self._settings
        caller.require_kind(request.kind)
        options = request.model_dump(mode="json", include=set(CaptureOptions.model_fields))
        if "duration" not in request.model_fields_set:
            options["duration"] = min(request.duration, settings.max_duration)
        settings.check_limits(options)
        if request.since:
            now = datetime.now(UTC)
            seconds = (min(request.until or now, now) - request.since).total_seconds()
            options["duration"] = max(round(seconds, 1), MIN_DURATION)
        options["duration"] = request.last or options["duration"]
        return Spec(
            options=options,
            submitted_by=caller.name,
            protocol=PROTOCOL,
            scope=caller.token.labels,
            trigger=TriggerInfo(**request.trigger.model_dump()) if request.trigger else None,
            max_result_bytes=settings.max_result_bytes,
            max_unpacked_bytes=settings.max_unpacked_bytes,
        )


def _idempotency(caller: Caller, request: Submission, key: str | None) -> Idempotency | None:
    if not key:
        return None
    canonical = json.dumps(request.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    fingerprint = hashlib.sha256(f"{type(request).__name__} {canonical}".encode()).hexdigest()
    return Idempotency(f"{caller.name}:{key}", fingerprint)
