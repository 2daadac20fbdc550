"""The captures that a worker holds, from being sent to their agents until each has an ending.

Everything here runs on the worker's one thread. Callbacks only post to it, since gRPC swallows their errors.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import grpc

from fleetprof.agent_client import Agents, Endpoint, describe, unreachable
from fleetprof.common.errors import FleetprofError
from fleetprof.profile.result import MAX_RESULT_BYTES, too_large
from fleetprof.store.leases import Ending, Route
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher import messages
from fleetprof_workers.dispatcher.best_effort_calls import Errand, Errands
from fleetprof_workers.dispatcher.reachability import Contacts, Post
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.transfers import Transfer, Transfers

log = logging.getLogger(__name__)

_TRANSFER_ATTEMPTS = 5
# A longer gap between two checks means that this worker stood still, and agents aren't blamed for it.
_STOOD_STILL_SECONDS = 2.5


@dataclass(slots=True, eq=False)
class Call:
    id: str
    claimed_at: float
    endpoint: Endpoint | None = None
    in_batch: bool = False
    max_result_bytes: int = MAX_RESULT_BYTES
    future: "grpc.Future[pb.GetProfilingStatsReply] | None" = None
    # Whether an agent may have started on it.
    sent: bool = False
    cancel_sent: bool = False
    transfer: Transfer | None = None
    failed_transfers: int = 0
    ending: Ending | None = None
    # The worker ended it, so the agent may still be capturing.
    given_up: bool = False
    # Why the last attempt failed, and when the first of an unbroken series did.
    trouble: str = "it has stopped, or has sent no heartbeat lately"
    failing_since: float | None = None

    @property
    def needs_route(self) -> bool:
        return not (self.future or self.transfer or self.ending)


class Calls:
    def __init__(self, settings: WorkerSettings, post: Post) -> None:
        self._patience, self._post = settings.unreachable_after, post
        self._agents = Agents(settings.agent_ca_file, settings.agent_tls_name)
        self._transfers = Transfers(self._agents, settings.transfer_budget_bytes, post)
        self._contacts = Contacts(self._agents, self._patience, post)
        self._errands = Errands(self._agents, post)
        self._awake_since = self._checked_at = time.monotonic()
        self.held: dict[str, Call] = {}
        self.ended: dict[str, Call] = {}

    def add(self, route: Route, *, job_is_ours: bool) -> None:
        id = route.record.id
        # It may be here already, if our lease ran out and we took the job again.
        call = self.held.setdefault(id, Call(id, time.monotonic()))
        if not job_is_ours and not call.ending:
            self._fail(call, messages.foreign_job())
        elif call.needs_route:
            self.send(call, route)

    def send(self, call: Call, route: Route) -> None:
        fields, endpoint = route.record.fields, route.endpoint
        is_bound = "instance" in fields
        if call.endpoint and (endpoint != call.endpoint or is_bound != call.sent):
            self._contacts[call.endpoint].has_news = True
        if endpoint is None:
            self._fail(call, messages.unregistered(fields["node"]))
            return
        call.endpoint = endpoint
        if not is_bound:
            call.failing_since = call.claimed_at
            return
        if fields["instance"] != endpoint.instance:
            self._fail(call, messages.restarted(endpoint.node_id))
            return
        try:
            request = messages.request_for(route)
        except FleetprofError as error:
            self._fail(call, error)
            return
        call.in_batch, call.max_result_bytes = request.in_batch, request.max_result_bytes or MAX_RESULT_BYTES
        if not call.sent:
            call.sent, call.claimed_at, call.failing_since = True, time.monotonic(), None
        if "cancel" in fields:
            self.cancel(call)
        call.future = self._agents.stub(endpoint).GetProfilingStats.future(
            request, metadata=endpoint.metadata
        )
        call.future.add_done_callback(lambda _: self._post(partial(self._answered, call)))

    def unrouted(self) -> list[tuple[Call, str]]:
        """Calls to send again, each with the agent instance that has just answered a ping from its node.

        Of those that wait for an agent in trouble, one goes as a scout: thousands would starve other nodes.
        """
        waiting = defaultdict(list)
        for call in self.held.values():
            if call.needs_route and call.endpoint:
                waiting[call.endpoint].append(call)
        found: list[tuple[Call, str]] = []
        for endpoint, calls in waiting.items():
            contact = self._contacts[endpoint]
            instance = "" if contact.trouble else contact.instance
            found += [(call, instance) for call in (calls if instance or contact.has_news else calls[:1])]
            contact.has_news = False
        return found

    def cancel(self, call: Call) -> None:
        """Does nothing while an earlier cancel is on its way or has arrived."""

        def failed() -> None:
            call.cancel_sent = False

        if call.endpoint and call.sent and not call.cancel_sent:
            call.cancel_sent = True
            errand = Errand("CancelProfiling", pb.CancelProfilingRequest(profiling_id=call.id), failed)
            self._errands.run(call.endpoint, errand, urgent=not call.in_batch)

    def forget(self, calls: Iterable[Call], *, release: bool) -> None:
        """With `release`, agents drop their results. Without it, another worker can collect them."""
        released, transfers = defaultdict(list), []
        for call in calls:
            del self.held[call.id]
            self.ended.pop(call.id, None)
            if call.transfer:
                transfers.append(call.transfer)
            if call.future:
                call.future.cancel()
            if release and call.sent and call.endpoint:
                released[call.endpoint].append(call.id)
                # Only now, since a worker that has lost its lease must not stop what another waits for.
                if call.given_up:
                    self.cancel(call)
            # Breaks the cycles through callbacks, so that a large result is freed at once.
            call.transfer = call.ending = None
        self._transfers.release(transfers)
        for endpoint, ids in released.items():
            errand = Errand("ReleaseResults", pb.ReleaseResultsRequest(profiling_ids=ids))
            self._errands.run(endpoint, errand, urgent=False)

    def check_agents(self) -> None:
        """Pings the agents that have kept us waiting, and gives up on those silent for too long."""
        now = time.monotonic()
        if now - self._checked_at > max(_STOOD_STILL_SECONDS, self._patience / 4):
            self._awake_since = now
        self._checked_at = now
        waited_for: set[Endpoint] = set()
        for call in self.held.values():
            if call.ending or call.endpoint is None:
                continue
            contact = self._contacts[call.endpoint]
            under_way = call.transfer or (call.future and not call.future.done())
            if call.failing_since and under_way and contact.answered_at > call.failing_since:
                call.failing_since = None
            heard_at = call.failing_since or max(call.claimed_at, contact.answered_at)
            if now - max(heard_at, self._awake_since) > self._patience:
                self._fail(call, unreachable(call.endpoint, contact.trouble or call.trouble))
            waited_for.add(call.endpoint)
        self._contacts.keep_up(waited_for)
        self._agents.close_idle()

    def close(self) -> None:
        self._errands.close()
        self._transfers.close()
        self._agents.close()

    def _is_open(self, call: Call) -> bool:
        return self.held.get(call.id) is call and not call.ending

    def _answered(self, call: Call) -> None:
        future, call.future = call.future, None
        if not (future and call.endpoint and self._is_open(call)):
            return
        if error := future.exception():
            self._try_again(call, error)
            return
        reply = future.result()
        if (size := max(reply.result_bytes, len(reply.result))) > call.max_result_bytes:
            self._fail(call, too_large(size, call.max_result_bytes, "compressed"))
        elif size > len(reply.result):
            call.transfer = Transfer(call.id, call.endpoint, size, partial(self._fetched, call, reply))
            self._transfers.fetch(call.transfer, urgent=not call.in_batch)
        else:
            self._end(call, messages.ending_of(call.id, reply, reply.result))

    def _fetched(self, call: Call, reply: pb.GetProfilingStatsReply, download: Future[bytes]) -> None:
        if not (call.transfer and call.endpoint and self._is_open(call)):
            return
        if (error := download.exception()) is None:
            self._end(call, messages.ending_of(call.id, reply, download.result()))
            return
        self._transfers.release([call.transfer])
        call.transfer = None
        call.failed_transfers += 1
        self._try_again(call, error)
        if call.failed_transfers == _TRANSFER_ATTEMPTS:
            self._fail(call, unreachable(call.endpoint, f"fetching the result kept failing: {call.trouble}"))

    def _try_again(self, call: Call, error: BaseException) -> None:
        """Safe however often: the agent captures each id once, and another instance of it not at all."""
        assert call.endpoint
        contact = self._contacts[call.endpoint]
        call.trouble = describe(error) if isinstance(error, grpc.RpcError) else str(error)
        if not (contact.trouble or call.failing_since):
            log.info("will call the agent of node %s again: %s", call.endpoint.node_id, call.trouble)
        contact.trouble = call.trouble
        call.failing_since = call.failing_since or time.monotonic()

    def _fail(self, call: Call, error: FleetprofError) -> None:
        call.given_up = True
        self._end(call, messages.failure(call.id, error))

    def _end(self, call: Call, ending: Ending) -> None:
        call.ending = ending
        self.ended[call.id] = call
