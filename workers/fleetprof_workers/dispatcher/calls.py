"""The captures that a worker holds, from being sent to their agents until each has an ending.

Everything here runs on the worker's one thread. Callbacks only post to it, since gRPC swallows their errors.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc

from fleetprof.agents import Agents, Endpoint, describe, unreachable
from fleetprof.errors import FleetprofError
from fleetprof.profile.result import MAX_RESULT_BYTES, too_large
from fleetprof.store.leases import Ending, Route
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher import messages
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.transfers import Transfers

log = logging.getLogger(__name__)

_SHORT_CALL_SECONDS = 5.0
_Post = Callable[[Callable[[], None]], None]


@dataclass(slots=True, eq=False)
class Call:
    id: str
    claimed_at: float
    endpoint: Endpoint | None = None
    max_result_bytes: int = MAX_RESULT_BYTES
    future: "grpc.Future[pb.GetProfilingStatsReply] | None" = None
    # Whether an agent may have started on it.
    sent: bool = False
    transferring: bool = False
    ending: Ending | None = None
    # Why the last attempt failed, and when the first of an unbroken series did.
    trouble: str = "it has stopped, or has sent no heartbeat lately"
    failing_since: float | None = None

    @property
    def needs_route(self) -> bool:
        return not (self.future or self.transferring or self.ending)


@dataclass
class Contact:
    """What pings say of an agent. A capture has no deadline of its own: it may wait its turn on the node."""

    answered_at: float = 0.0
    instance: str = ""
    trouble: str = ""
    ping: Any = field(default=None, repr=False)


class Calls:
    def __init__(self, settings: WorkerSettings, post: _Post) -> None:
        self._patience, self._post = settings.unreachable_after, post
        self._agents = Agents(settings.agent_ca_file)
        self._transfers = Transfers(self._agents, settings.transfer_budget_bytes)
        self._contacts: dict[Endpoint, Contact] = defaultdict(Contact)
        # gRPC cancels a call whose future nobody holds.
        self._errands: set[Any] = set()
        self._awake_since = time.monotonic()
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
        if endpoint is None:
            gone = f"Node {fields['node']} is no longer registered."
            self._fail(call, FleetprofError("agent_unreachable", gone, "Start its agent, and submit again."))
            return
        call.endpoint = endpoint
        if "instance" not in fields:
            return
        if fields["instance"] != endpoint.instance:
            self._fail(call, messages.restarted(endpoint.node_id))
            return
        try:
            request = messages.request_for(route)
        except FleetprofError as error:
            self._fail(call, error)
            return
        call.max_result_bytes = request.max_result_bytes or MAX_RESULT_BYTES
        call.sent = True
        if "cancel" in fields:
            self.cancel(call)
        call.future = self._agents.stub(endpoint).GetProfilingStats.future(
            request, metadata=endpoint.metadata
        )
        call.future.add_done_callback(lambda _: self._post(partial(self._answered, call)))

    def unrouted(self) -> list[tuple[Call, str]]:
        """Calls to send again, each with the agent instance that has lately answered a ping from its node."""
        recently = time.monotonic() - self._patience / 2
        found = []
        for call in self.held.values():
            if call.needs_route and call.endpoint:
                contact = self._contacts[call.endpoint]
                found.append((call, contact.instance if contact.answered_at > recently else ""))
        return found

    def cancel(self, call: Call) -> None:
        if call.endpoint and call.sent:
            self._errand(call.endpoint, "CancelProfiling", pb.CancelProfilingRequest(profiling_id=call.id))

    def forget(self, calls: Iterable[Call], *, release: bool) -> None:
        """With `release`, agents drop their results. Without it, another worker can collect them."""
        released = defaultdict(list)
        for call in calls:
            del self.held[call.id]
            self.ended.pop(call.id, None)
            self._transfers.release(call.id)
            if call.future:
                call.future.cancel()
            if release and call.sent and call.endpoint:
                released[call.endpoint].append(call.id)
        for endpoint, ids in released.items():
            self._errand(endpoint, "ReleaseResults", pb.ReleaseResultsRequest(profiling_ids=ids))

    def woke_up(self) -> None:
        """Says that this worker stood still, so that agents aren't blamed for the silence."""
        self._awake_since = time.monotonic()

    def check_agents(self) -> None:
        """Pings the agents that have kept us waiting, and gives up on those silent for too long."""
        now = time.monotonic()
        waited_for: set[Endpoint] = set()
        for call in list(self.held.values()):
            if call.ending or call.endpoint is None:
                continue
            contact = self._contacts[call.endpoint]
            if call.needs_route and not call.sent:
                call.failing_since = call.failing_since or call.claimed_at
            heard_at = call.failing_since or max(call.claimed_at, contact.answered_at)
            if now - max(heard_at, self._awake_since) > self._patience:
                self.cancel(call)
                self._fail(call, unreachable(call.endpoint, contact.trouble or call.trouble))
            elif call.future and contact.answered_at > (call.failing_since or now) and not call.future.done():
                call.failing_since = None
            waited_for.add(call.endpoint)
        for endpoint in self._contacts.keys() - waited_for:
            del self._contacts[endpoint]
        for endpoint in waited_for:
            self._ping(endpoint, self._contacts[endpoint], now)
        self._agents.close_idle()

    def close(self) -> None:
        deadline = time.monotonic() + 0.5
        while any(not errand.done() for errand in self._errands) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._transfers.close()
        self._agents.close()

    def _ping(self, endpoint: Endpoint, contact: Contact, now: float) -> None:
        if contact.ping or now - contact.answered_at < min(2.0, self._patience / 4):
            return

        def answered() -> None:
            ping, contact.ping = contact.ping, None
            if error := ping.exception():
                contact.trouble = describe(error)
            else:
                contact.answered_at, contact.instance, contact.trouble = (
                    time.monotonic(),
                    ping.result().agent_instance,
                    "",
                )

        timeout = min(_SHORT_CALL_SECONDS, self._patience / 2)
        stub = self._agents.stub(endpoint)
        contact.ping = stub.Ping.future(pb.PingRequest(), timeout=timeout, metadata=endpoint.metadata)
        contact.ping.add_done_callback(lambda _: self._post(answered))

    def _errand(self, endpoint: Endpoint, method: str, request: object) -> None:
        """A call whose failure costs nothing: a cancel is sent again at each renewal, and spools expire."""
        errand = getattr(self._agents.stub(endpoint), method).future(
            request, timeout=_SHORT_CALL_SECONDS, metadata=endpoint.metadata
        )
        self._errands.add(errand)
        errand.add_done_callback(lambda _: self._post(partial(self._errands.discard, errand)))

    def _is_open(self, call: Call) -> bool:
        return self.held.get(call.id) is call and not call.ending

    def _answered(self, call: Call) -> None:
        future, call.future = call.future, None
        if not (future and call.endpoint and self._is_open(call)):
            return
        try:
            reply = future.result()
        except grpc.RpcError as error:
            self._try_again(call, describe(error))
            return
        if reply.result_bytes > call.max_result_bytes:
            self._fail(call, too_large(reply.result_bytes, call.max_result_bytes, "compressed"))
        elif reply.result_bytes > len(reply.result):
            call.transferring = True
            self._transfers.fetch(
                call.id,
                call.endpoint,
                reply.result_bytes,
                lambda download: self._post(partial(self._fetched, call, reply, download)),
            )
        else:
            self._end(call, messages.ending_of(call.id, reply, reply.result))

    def _fetched(self, call: Call, reply: pb.GetProfilingStatsReply, download: Future[bytes]) -> None:
        call.transferring = False
        error = download.exception()
        if self._is_open(call) and error is None:
            self._end(call, messages.ending_of(call.id, reply, download.result()))
            return
        self._transfers.release(call.id)
        if self._is_open(call):
            self._try_again(call, describe(error) if isinstance(error, grpc.RpcError) else str(error))

    def _try_again(self, call: Call, trouble: str) -> None:
        """Safe however often: the agent captures each id once, and another instance of it not at all."""
        if call.failing_since is None:
            call.failing_since = time.monotonic()
            log.info("will call the agent again: %s", trouble, extra={"profiling_id": call.id})
        call.trouble = trouble

    def _fail(self, call: Call, error: FleetprofError) -> None:
        self._end(call, messages.failure(call.id, error))

    def _end(self, call: Call, ending: Ending) -> None:
        call.ending = ending
        self.ended[call.id] = call
