"""A capture that probes are taking. When all have replied it has its records, and is kept."""

import getpass
import math
import time
import uuid
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self, get_args

from fleetprof.cli.direct import kept, replies
from fleetprof.cli.direct.job import DirectJob
from fleetprof.cli.direct.probes import Probes
from fleetprof.cli.output import terminal
from fleetprof.client.config import data_dir
from fleetprof.client.plain import Json
from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.masking.fields import mask_selector
from fleetprof.model.base import Status
from fleetprof.model.codes import WarningCode
from fleetprof.model.listing import makeup_of
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.options import CaptureOptions
from fleetprof.model.probe import CaptureReply
from fleetprof.model.records import BatchRecord, ProcessInfo, ProfileRecord
from fleetprof.model.requests import BatchRequest, Submission
from fleetprof.profile.result import pack_to_fit
from fleetprof.profile.size_limits import MAX_RESULT_BYTES, MAX_UNPACKED_BYTES

# After a cancel, one host must not withhold the samples of the others. A census takes up to 20 s to end.
_CANCEL_SECONDS = 30.0


@dataclass
class DirectPlan:
    members: list[PlannedTarget] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    missing_nodes: dict[str, Problem] = field(default_factory=dict)
    # Why there are no members.
    error: Problem | None = None


class RunningJob(DirectJob):
    def __init__(self, probes: Probes, request: Submission, plan: DirectPlan, *, keeps: bool) -> None:
        self._probes, self._request, self._plan, self._keeps = probes, request, plan, keeps
        self._id, self._created_at = str(uuid.uuid4()), datetime.now(UTC)
        self._is_batch = isinstance(request, BatchRequest)
        self._give_up_at = math.inf
        self._results: dict[str, bytes] = {}
        peers = Counter(member.node_id for member in plan.members)
        self._replies = [self._ask(member, peers[member.node_id]) for member in plan.members]
        members = [self._member(member, "running") for member in plan.members]
        capture = self._capture_of(members)
        super().__init__(capture, capture.record, self._results.__getitem__)
        self.is_kept = False
        if not members:
            self.poll(0)

    def _ask(self, member: PlannedTarget, peers: int) -> Future[bytes]:
        if member.error:
            refused: Future[bytes] = Future()
            refused.set_exception(FleetprofError(**vars(member.error)))
            return refused
        return self._probes.by_node[member.node_id].ask(
            "capture",
            pid=member.pid or 0,
            process_key=member.process_key or "",
            options=vars(self._request.for_probe()),
            in_batch=self._is_batch,
            peers=peers,
        )

    def cancel(self) -> Self:
        for connection in self._probes.by_node.values():
            connection.ask("cancel")
        self._give_up_at = time.monotonic() + _CANCEL_SECONDS
        return self

    def poll(self, seconds: float) -> None:
        if self._json["finished_at"]:
            return
        if time.monotonic() > self._give_up_at:
            for connection in self._probes.by_node.values():
                connection.give_up("didn't end its capture when asked to")
        if left := wait(self._replies, seconds).not_done:
            if self._is_batch:
                self._json["counts"] |= {"running": len(left), "finished": len(self._replies) - len(left)}
            return
        if self._keeps:
            # The probes exit while we work on their replies.
            for connection in self._probes.by_node.values():
                connection.hang_up()
        members = [self._ended(*each) for each in zip(self._plan.members, self._replies, strict=True)]
        self._capture, self._replies = self._capture_of(members), []
        self._json = self._capture.record
        if self._keeps:
            self._keep()

    def _keep(self) -> None:
        try:
            kept.keep(self._capture, self._results)
            self.is_kept = True
        except OSError as error:
            where = f"{data_dir()} can't be written ({error.strerror})"
            terminal.note(f"The result is not kept, because {where}. -o saves it elsewhere.", "yellow")

    def _shared_fields(self, status: str) -> Json:
        return {
            **self._request.model_dump(include=set(CaptureOptions.model_fields)),
            "status": status,
            "submitted_by": _user(),
            "created_at": self._created_at,
            "started_at": self._created_at,
            "finished_at": None if status == "running" else datetime.now(UTC),
        }

    def _member(self, target: PlannedTarget, status: str, **fields: Any) -> ProfileRecord:
        known: Json = {"has_result": False, "pid": target.pid, "process": target.description()}
        return ProfileRecord(
            **self._shared_fields(status),
            **known | fields,
            profiling_id=str(uuid.uuid4()) if self._is_batch else self._id,
            batch_id=self._id if self._is_batch else None,
            node_id=target.node_id,
        )

    def _ended(self, target: PlannedTarget, future: Future[bytes]) -> ProfileRecord:
        fields: Json = {}
        try:
            if not target.error:
                self._probes.greeting(target.node_id)
            reply = replies.parse(CaptureReply, future, target.node_id)
            fields = {"warnings": reply.warnings, "paused_seconds": reply.paused_seconds}
            if process := reply.process:
                fields |= {"pid": process.pid, "process": ProcessInfo(**vars(process))}
            if reply.error:
                return self._member(target, "failed", **fields, error=reply.error)
            if reply.cancelled and not reply.parts:
                return self._member(target, "cancelled", **fields)
            profile, attachments = replies.result_of(reply, self._request.kind, target.node_id)
            packed = pack_to_fit(profile, attachments, MAX_RESULT_BYTES, MAX_UNPACKED_BYTES)
        except FleetprofError as error:
            return self._member(target, "failed", **fields, error=error.problem)
        record = self._member(
            target, "cancelled" if reply.cancelled else "finished", **fields, has_result=True
        )
        self._results[record.id] = packed
        return record

    def _capture_of(self, members: list[ProfileRecord]) -> kept.KeptCapture:
        routes = [each.route for each in self._probes.by_node.values()]
        reach = {route.node_id: route.options for route in routes if route.options}
        if not isinstance(self._request, BatchRequest):
            return kept.KeptCapture(members[0].model_dump(mode="json"), reach=reach)
        missing = {id: vars(why.as_notice()) for id, why in self._plan.missing_nodes.items()}
        record = self._batch(self._request, members).model_dump(mode="json")
        return kept.KeptCapture(record, [each.model_dump(mode="json") for each in members], reach, missing)

    def _batch(self, request: BatchRequest, members: list[ProfileRecord]) -> BatchRecord:
        plan, counts = self._plan, Counter(member.status for member in members)
        results = sum(member.has_result for member in members)
        status = next((each for each in ("running", "cancelled", "finished") if counts[each]), "failed")
        error = plan.error
        if status == "failed" and (first := next((each.error for each in members if each.error), None)):
            detail = f"No member of {len(members):,} gave a result. The first to fail: {first.detail}"
            error = replace(first, detail=detail) if members[1:] else first
        return BatchRecord(
            **self._shared_fields(status),
            has_result=bool(results),
            error=error,
            warnings=[*(why.as_notice() for why in plan.missing_nodes.values()), *plan.warnings],
            batch_id=self._id,
            selector=request.selector and mask_selector(request.selector.model_dump()),
            counts={each: counts[each] for each in get_args(Status)},
            total=len(members),
            exited=sum(any(w.code == WarningCode.TARGET_EXITED for w in each.warnings) for each in members),
            complete=0 < results == len(members) and not plan.missing_nodes,
            missing_nodes=list(plan.missing_nodes),
            makeup=makeup_of([member for member in plan.members if not member.error]),
        )


def _user() -> str:
    """A container may run with a uid that has no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
