"""Answers the heartbeat of an agent that allows recording, and queues the last words that it announces."""

import logging
import time

from fleetprof.api.auth.callers import Caller
from fleetprof.api.captures.submitter import Submitter
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.options import MAX_PAST_SECONDS
from fleetprof.model.recorders import LAST_WORDS_SECONDS, Assignment, Assignments, ReportedExit
from fleetprof.model.requests import ProfileRequest, Retention
from fleetprof.model.rules import StallCondition
from fleetprof.model.selection import node_may_match
from fleetprof.model.tokens import TokenInfo
from fleetprof.model.triggers import Trigger
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.recorders import RecorderStore
from fleetprof.store.records import Records
from fleetprof.store.rules import RuleStore

log = logging.getLogger(__name__)

_CACHE_SECONDS = 1.0
# For each recorder and kind of trouble, over all nodes.
LAST_WORDS_KEPT = 50
_GROUPS = {"failure": "exits", "oom": "oom-kills", "stuck": "stuck-exits"}
# A stall rule's own recording reaches this much further back than the stall.
_STALL_MARGIN_SECONDS = 300.0


class Assigner:
    def __init__(
        self,
        store: RecorderStore,
        rules: RuleStore,
        records: Records,
        submitter: Submitter,
        destinations: DestinationStore,
    ) -> None:
        self._store, self._rules, self._records, self._submitter = store, rules, records, submitter
        self._destinations = destinations
        self._cached, self._expires_at = Assignments(), 0.0

    async def answer(self, node_id: str, labels: dict[str, str], exits: list[ReportedExit]) -> Assignments:
        if time.monotonic() >= self._expires_at:
            self._cached, self._expires_at = await self._read(), time.monotonic() + _CACHE_SECONDS
        recorders = [
            each for each in self._cached.recorders if node_may_match(each.selector, node_id, labels)
        ]
        names = {recorder.name for recorder in recorders}
        # The agent repeats all of a process's reports if one has failed, which is harmless.
        failed = {
            each.process_key
            for each in exits
            if not (each.recorder in names and await self._queue(node_id, each))
        }
        stored = sorted({each.process_key for each in exits} - failed)
        return self._cached.model_copy(update={"recorders": recorders, "stored_exits": stored})

    async def _read(self) -> Assignments:
        recorders = [Assignment(**vars(stored.spec)) for stored in await self._store.read() if stored.spec]
        for rule in await self._rules.read():
            if (spec := rule.spec) and spec.enabled and isinstance(spec.condition, StallCondition):
                keep = min(spec.condition.for_ + _STALL_MARGIN_SECONDS, MAX_PAST_SECONDS)
                recorders.append(
                    Assignment(name=f"rule:{spec.name}", selector=spec.selector, keep=keep, for_stalls=True)
                )
        return Assignments(
            service_id=await self._store.service_id(create=bool(recorders)),
            recorders=recorders,
            paused=not await self._records.captures_enabled(),
        )

    async def _queue(self, node_id: str, reported: ReportedExit) -> bool:
        """False if the agent should report it again."""
        # Token names can't contain a colon, so no token can pose as a recorder.
        caller = Caller(TokenInfo(name=f"recorder:{reported.recorder}", role="profile"))
        # It is not validated, so that a node's wrong clock can't get it refused.
        request = ProfileRequest.model_construct(
            kind="wall",
            last=LAST_WORDS_SECONDS,
            until=reported.time,
            node_id=node_id,
            pid=reported.pid,
            process_key=reported.process_key,
            tags={"recorder": reported.recorder, "trigger": "exit"},
            trigger=Trigger(type="exit", detail=reported.detail),
            retention=Retention(group=_GROUPS[reported.trouble], keep=LAST_WORDS_KEPT),
        )
        try:
            record = await self._submitter.profile(caller, request, f"{node_id} {reported.process_key}")
            for stored in await self._store.read():
                if stored.spec and stored.spec.name == reported.recorder:
                    await self._destinations.await_answer(record.id, caller.name, stored.spec.notify)
        except FleetprofError as error:
            log.warning(
                "the last words of pid %d on %s weren't queued: %s", reported.pid, node_id, error.detail
            )
            return error.code in (ErrorCode.NOT_FOUND, ErrorCode.IDEMPOTENCY_CONFLICT)
        return True
