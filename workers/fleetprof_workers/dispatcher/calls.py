"""The gRPC call of each capture that a worker holds, from sending it to its completion.

All of this runs on the worker's main thread. Callbacks are moved there too, because gRPC hides their errors.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc

from fleetprof.agent_client import Agents, Endpoint, describe, unreachable
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.protocol import PROTOCOL, upgrade_needed
from fleetprof.profile.size_limits import MAX_RESULT_BYTES, too_large
from fleetprof.store.stored_record import Outcome
from fleetprof.store.worker_store import Completion, LeasedCapture
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher import messages
from fleetprof_workers.dispatcher.reachability import SHORT_CALL_SECONDS, Defer, Pinger
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.transfers import Transfer, Transfers

log = logging.getLogger(__name__)

_TRANSFER_ATTEMPTS = 5
_CLOSE_SECONDS = 0.5
# At about 40 bytes each, well within the 4 MiB that an agent accepts.
_IDS_PER_CANCEL = 20_000
# A longer gap between two checks means that this worker was stalled. That time doesn't count against agents.
_STALL_SECONDS = 2.5
_FOREIGN_JOB = FleetprofError(
    ErrorCode.PROFILER_FAILED,
    "This capture's RQ job was deleted or changed by something other than fleetprof.",
    "Submit it again, and check what else writes to this Redis.",
)


@dataclass(slots=True, eq=False)
class Call:
    id: str
    claimed_at: float
    endpoint: Endpoint | None = None
    batch_id: str | None = None
    max_result_bytes: int = MAX_RESULT_BYTES
    future: "grpc.Future[pb.GetProfilingStatsReply] | None" = None
    # Whether an agent may have started the capture.
    sent: bool = False
    cancel_sent: bool = False
    # The agent instance that was stopping, and so did not begin the capture.
    handed_back_by: str = ""
    transfer: Transfer | None = None
    failed_transfers: int = 0
    completion: Completion | None = None
    # The worker failed the capture itself, so the agent may still be running it.
    given_up: bool = False
    # Why the last attempt failed, and when the current series of failures began.
    last_error: str = "it has stopped, or has sent no recent heartbeat"
    failing_since: float | None = None

    @property
    def needs_sending(self) -> bool:
        return not (self.future or self.transfer or self.completion)


class Calls:
    def __init__(self, settings: WorkerSettings, defer: Defer) -> None:
        self._unreachable_after, self._defer = settings.unreachable_after, defer
        self._agents = Agents(settings.agent_ca_file, settings.agent_tls_name)
        self._transfers = Transfers(self._agents, defer)
        self._pinger = Pinger(self._agents, self._unreachable_after, defer)
        # gRPC cancels a call whose future nobody holds.
        self._short_calls: set[Any] = set()
        self._awake_since = self._checked_at = time.monotonic()
        self.held: dict[str, Call] = {}
        self.completed: dict[str, Call] = {}
        # The agent of each capture whose outcome is stored, until it is told to drop its copy.
        self.unreleased: dict[str, Endpoint] = {}

    def add(self, capture: LeasedCapture) -> None:
        id = capture.record.id
        # We may hold it already, if our lease expired and we claimed the job again.
        call = self.held.setdefault(id, Call(id, time.monotonic()))
        if not capture.job_is_ours and not call.completion:
            self._fail(call, _FOREIGN_JOB)
        elif call.needs_sending:
            self.send(call, capture)

    def send(self, call: Call, capture: LeasedCapture) -> None:
        try:
            self._send(call, capture)
        except FleetprofError as error:
            self._fail(call, error)

    def _send(self, call: Call, capture: LeasedCapture) -> None:
        record, endpoint = capture.record, capture.endpoint
        is_bound = record.instance is not None
        if call.endpoint and (endpoint != call.endpoint or is_bound != call.sent):
            self._pinger[call.endpoint].registration_changed = True
        if endpoint is None:
            detail = f"Node {record.node} is no longer registered."
            raise FleetprofError(ErrorCode.AGENT_UNREACHABLE, detail, "Start its agent, and submit again.")
        call.endpoint = endpoint
        if not is_bound:
            call.failing_since = call.claimed_at
            return
        if record.instance != endpoint.instance and not record.spec.looks_back:
            detail = f"The agent of node {record.node} restarted after this capture was sent, so it is lost."
            raise FleetprofError(ErrorCode.AGENT_RESTARTED, detail)
        # A request that was accepted before an upgrade still runs, on the old agent or the new one.
        for part, protocol in (("worker", PROTOCOL), (f"agent of node {record.node}", endpoint.protocol)):
            if protocol < record.spec.protocol:
                raise upgrade_needed(part, protocol, record.spec.protocol)
        request = messages.request_for(capture)
        call.batch_id, call.max_result_bytes = record.batch, request.max_result_bytes or MAX_RESULT_BYTES
        if not call.sent:
            call.sent, call.claimed_at, call.failing_since = True, time.monotonic(), None
        if record.cancel:
            self.cancel([call])
        on_done = self._defer(lambda _: self._on_reply(call))
        call.future = self._agents.start_call(endpoint, "GetProfilingStats", request, None, on_done)

    def due_for_retry(self) -> list[tuple[Call, str]]:
        """Returns the calls to send again, each with the agent instance that has just answered a ping.

        While an agent is unreachable, only one of its calls is retried, as a probe. Retrying thousands would
        delay the captures on other nodes.
        """
        waiting = defaultdict(list)
        for call in self.held.values():
            if call.needs_sending and call.endpoint:
                waiting[call.endpoint].append(call)
        found: list[tuple[Call, str]] = []
        for endpoint, calls in waiting.items():
            ping = self._pinger[endpoint]
            instance = "" if ping.last_error else ping.instance
            due = calls if instance or ping.registration_changed else calls[:1]
            found += [(call, instance) for call in due]
            ping.registration_changed = False
        return found

    def cancel(self, calls: Iterable[Call]) -> None:
        """Skips those for which an earlier cancel is in flight or has arrived."""
        by_agent = defaultdict(list)
        for call in calls:
            if call.endpoint and call.sent and not call.cancel_sent:
                call.cancel_sent = True
                by_agent[call.endpoint].append(call)
        for endpoint, some in by_agent.items():
            for start in range(0, len(some), _IDS_PER_CANCEL):
                self._send_cancel(endpoint, *some[start : start + _IDS_PER_CANCEL])

    def _send_cancel(self, endpoint: Endpoint, first: Call, *more: Call) -> None:
        def failed() -> None:
            for call in (first, *more):
                call.cancel_sent = False

        request = pb.CancelProfilingRequest(profiling_id=first.id, more_ids=[call.id for call in more])
        self._tell(endpoint, "CancelProfiling", request, failed)

    def forget(self, calls: Iterable[Call], *, release: bool) -> None:
        """With `release`, agents drop their results. Without it, another worker can collect them."""
        transfers, given_up = [], []
        for call in calls:
            del self.held[call.id]
            self.completed.pop(call.id, None)
            if call.transfer:
                transfers.append(call.transfer)
            if call.future:
                call.future.cancel()
            if release and call.sent and call.endpoint:
                self.unreleased[call.id] = call.endpoint
                # Cancel only after the store has accepted our outcome. Until then, another worker may own it.
                if call.given_up:
                    given_up.append(call)
            # Breaks the cycles through callbacks, so that a large result is freed at once.
            call.transfer = call.completion = None
        self._transfers.release(transfers)
        self.cancel(given_up)

    def release_results(self, settled: Container[str]) -> None:
        """Lets agents drop the results in `settled`. The others will be fetched again."""
        by_agent = defaultdict(list)
        for id, endpoint in self.unreleased.items():
            if id in settled:
                by_agent[endpoint].append(id)
        self.unreleased.clear()
        for endpoint, ids in by_agent.items():
            request = pb.ReleaseResultsRequest(profiling_ids=ids)
            self._tell(endpoint, "ReleaseResults", request, lambda: None)

    def _tell(self, endpoint: Endpoint, method: str, request: object, on_failure: Callable[[], None]) -> None:
        """A short call that may fail: a cancel is sent again later, and an unreleased result expires."""

        def on_done(future: Any) -> None:
            self._short_calls.remove(future)
            if future.exception():
                on_failure()

        callback = self._defer(on_done)
        self._short_calls.add(
            self._agents.start_call(endpoint, method, request, SHORT_CALL_SECONDS, callback)
        )

    def check_agents(self) -> None:
        """Pings the agents that have open calls, and fails the calls of those that stay silent too long."""
        now = time.monotonic()
        if now - self._checked_at > max(_STALL_SECONDS, self._unreachable_after / 4):
            self._awake_since = now
        self._checked_at = now
        waited_for: set[Endpoint] = set()
        for call in self.held.values():
            if call.completion or call.endpoint is None:
                continue
            ping = self._pinger[call.endpoint]
            is_answered = call.failing_since and ping.answered_at > call.failing_since
            if is_answered and (call.transfer or (call.future and not call.future.done())):
                call.failing_since = None
            heard_at = call.failing_since or max(call.claimed_at, ping.answered_at)
            if now - max(heard_at, self._awake_since) > self._unreachable_after:
                self._fail(call, unreachable(call.endpoint, ping.last_error or call.last_error))
            waited_for.add(call.endpoint)
        self._pinger.ping_due(waited_for)
        self._agents.close_idle()

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        while not all(future.done() for future in self._short_calls) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._transfers.close()
        self._agents.close()

    def _is_open(self, call: Call) -> bool:
        return self.held.get(call.id) is call and not call.completion

    def _on_reply(self, call: Call) -> None:
        future, call.future = call.future, None
        if not (future and call.endpoint and self._is_open(call)):
            return
        if error := future.exception():
            self._retry_later(call, error)
            return
        reply = future.result()
        if reply.handed_back:
            call.handed_back_by, call.sent, call.cancel_sent = call.endpoint.instance, False, False
            call.claimed_at = call.failing_since = time.monotonic()
            self._pinger[call.endpoint].registration_changed = True
        elif (size := max(reply.result_bytes, len(reply.result))) > call.max_result_bytes:
            self._fail(call, too_large(size, call.max_result_bytes, "compressed"))
        elif size > len(reply.result):
            call.transfer = Transfer(call.id, call.endpoint, size, partial(self._on_fetched, call, reply))
            self._transfers.fetch(call.transfer, urgent=not call.batch_id)
        else:
            self._end(call, messages.completion_of(call.id, reply, reply.result))

    def _on_fetched(self, call: Call, reply: pb.GetProfilingStatsReply, download: Future[bytes]) -> None:
        if not (call.transfer and call.endpoint and self._is_open(call)):
            return
        if (error := download.exception()) is None:
            self._end(call, messages.completion_of(call.id, reply, download.result()))
            return
        self._transfers.release([call.transfer])
        call.transfer = None
        call.failed_transfers += 1
        self._retry_later(call, error)
        if call.failed_transfers == _TRANSFER_ATTEMPTS:
            reason = f"fetching the result kept failing: {call.last_error}"
            self._fail(call, unreachable(call.endpoint, reason))

    def _retry_later(self, call: Call, error: BaseException) -> None:
        """Retries are safe: an agent captures each id once, and another instance refuses the id."""
        assert call.endpoint
        ping = self._pinger[call.endpoint]
        call.last_error = describe(error) if isinstance(error, grpc.RpcError) else str(error)
        if not (ping.last_error or call.failing_since):
            log.info("will call the agent of node %s again: %s", call.endpoint.node_id, call.last_error)
        ping.last_error = call.last_error
        call.failing_since = call.failing_since or time.monotonic()

    def _fail(self, call: Call, error: FleetprofError) -> None:
        call.given_up = True
        self._end(call, Completion(call.id, "failed", Outcome(error=error.problem)))

    def _end(self, call: Call, completion: Completion) -> None:
        call.completion = completion
        self.completed[call.id] = call
