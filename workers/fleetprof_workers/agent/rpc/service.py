"""The agent's gRPC service."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc

from fleetprof.formats import speedscope
from fleetprof.formats.report import Report
from fleetprof.model.codes import ErrorCode
from fleetprof.model.health import Vitals
from fleetprof.model.options import WINDOW_OPTIONS, CaptureOptions
from fleetprof.model.selection import Term
from fleetprof.profile.result import Result
from fleetprof.runtime.readings import Readings
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceServicer
from fleetprof_workers.agent.flight.listing import add_ended, add_recordings
from fleetprof_workers.agent.flight.past import window_of
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.rpc import open_files
from fleetprof_workers.agent.rpc.capture_handler import handle_capture
from fleetprof_workers.agent.rpc.ledger import Ledger, Outcome
from fleetprof_workers.agent.rpc.listing import listing_message
from fleetprof_workers.agent.rpc.pacing import PacedSamplers, Turns
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.capture.context import NodeResources
from fleetprof_workers.probe.captures import method_of
from fleetprof_workers.probe.discovery import Discovery
from fleetprof_workers.probe.doctor import diagnose
from fleetprof_workers.probe.kinds.heap.capture import progress_of

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]


class RequireSecret(grpc.aio.ServerInterceptor):
    """Checks the secret before every method, so a new method can't be left open."""

    def __init__(self, secret: str) -> None:
        self._expected = f"Bearer {secret}".encode()

    async def intercept_service(
        self, continuation: Any, handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        if hmac.compare_digest(given.encode() if isinstance(given, str) else given, self._expected):
            return await continuation(handler_call_details)
        return grpc.unary_unary_rpc_method_handler(_refuse)


async def _refuse(request: object, context: Context) -> None:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED, "Send the agent's secret as `authorization: Bearer SECRET`."
    )


class Reporter(ReporterServiceServicer):
    def __init__(self, settings: AgentSettings, node: NodeResources, instance: str) -> None:
        self._settings, self._node, self._instance = settings, node, instance
        self._sampler = PacedSamplers(node)
        self._batch_turns = Turns()
        # Imported now: later, that would hold up other calls, and could find the files of an upgrade.
        for kind in settings.kinds:
            method_of(kind)
        self._shutting_down = asyncio.Event()
        self._plain_calls: set[asyncio.Event] = set()
        self._discovery = Discovery(node.settings)
        self.flight = FlightRecorder(settings, partial(self._discovery.list_processes, measure_cpu=False))
        self.ledger = Ledger()
        self.readings = Readings()

    def vitals(self) -> Vitals:
        captures = len(self.ledger.running()) + len(self._plain_calls)
        return self.readings.vitals(calls_in_flight=captures, asyncio_tasks=len(asyncio.all_tasks()))

    async def shut_down(self) -> None:
        """Ends every capture early, so that each keeps its samples and detaches from its target."""
        self._shutting_down.set()
        running = self.ledger.running()
        for stop in [*self._plain_calls, *(entry.stop for entry in running)]:
            stop.set()
        await asyncio.gather(*(entry.task for entry in running if entry.task))
        self._sampler.close()

    async def GetProfilingStats(
        self, request: pb.GetProfilingStatsRequest, context: Context
    ) -> pb.GetProfilingStatsReply:
        if not request.profiling_id:
            return await self._plain_profile(request)
        if request.agent_instance not in ("", self._instance):
            return _failure(
                ErrorCode.AGENT_RESTARTED, "The agent restarted after this capture was sent to it."
            )
        capture = partial(self._capture, request)
        reply = await self.ledger.capture_once(request.profiling_id, capture, age_seconds=request.age_seconds)
        return reply or _failure(
            ErrorCode.RESULT_LOST, "The agent made this capture, but no longer has its result."
        )

    async def _capture(self, request: pb.GetProfilingStatsRequest, stop: asyncio.Event) -> Outcome:
        arrived_at = time.time()
        if request.in_batch:
            # Checking a target takes milliseconds, and a batch's calls all arrive at once.
            await self._batch_turns.wait()
        reply, packed = pb.GetProfilingStatsReply(), b""
        if not (problem := open_files.shortage()):
            reply, packed = await handle_capture(
                self._node, self._sampler, self.flight, request, stop, self._shutting_down
            )
            problem = open_files.shortage() if reply.HasField("error") else None
        # A capture of the past began before it was asked for.
        if reply.started_at >= arrived_at:
            self.readings.queue_waits.append(reply.started_at - arrived_at)
        if problem:
            log.warning("capture failed: %s", problem.detail, extra={"profiling_id": request.profiling_id})
            reply.error.CopyFrom(pb.Problem(**vars(problem)))
        return reply, packed

    async def _plain_profile(self, request: pb.GetProfilingStatsRequest) -> pb.GetProfilingStatsReply:
        """A call without a profiling_id. The reply holds speedscope JSON, and nothing is kept."""
        stop = asyncio.Event()
        self._plain_calls.add(stop)
        try:
            reply, packed = await asyncio.shield(self._capture(request, stop))
        finally:
            # Nobody else can collect the result, so the capture ends when the call does.
            stop.set()
            self._plain_calls.discard(stop)
        if packed:
            rendered = await asyncio.to_thread(lambda: speedscope.render(Report(Result(packed).profile())))
            reply.profiling_stats = rendered.decode()
        reply.std_out = "\n".join(warning.detail for warning in reply.warnings)
        if reply.HasField("error"):
            reply.std_err = f"{reply.error.code}: {reply.error.detail} {reply.error.remedy}"
        return reply

    async def CancelProfiling(
        self, request: pb.CancelProfilingRequest, context: Context
    ) -> pb.CancelProfilingReply:
        for profiling_id in (request.profiling_id, *request.more_ids):
            self.ledger.cancel(profiling_id)
        return pb.CancelProfilingReply()

    async def FetchResult(
        self, request: pb.FetchResultRequest, context: Context
    ) -> AsyncIterator[pb.FetchResultReply]:
        entry = self.ledger.get(request.profiling_id)
        if entry is None or entry.spool is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, "No result is spooled under that id.")
        for chunk in entry.chunks():
            yield pb.FetchResultReply(chunk=chunk)

    async def ReleaseResults(
        self, request: pb.ReleaseResultsRequest, context: Context
    ) -> pb.ReleaseResultsReply:
        for profiling_id in request.profiling_ids:
            self.ledger.release(profiling_id)
        return pb.ReleaseResultsReply()

    async def GetProgress(self, request: pb.GetProgressRequest, context: Context) -> pb.GetProgressReply:
        entry = self.ledger.get(request.profiling_id)
        detail, share = progress_of(entry.stop) if entry else ("", 0.0)
        return pb.GetProgressReply(detail=detail, share=share)

    async def Ping(self, request: pb.PingRequest, context: Context) -> pb.PingReply:
        return pb.PingReply(agent_instance=self._instance)

    async def Diagnose(self, request: pb.DiagnoseRequest, context: Context) -> pb.DiagnoseReply:
        await _require_open_files(context)
        checks = await diagnose(self._node, self._sampler, request.pid)
        return pb.DiagnoseReply(checks=[pb.Check(**vars(check)) for check in checks])

    async def ListProcesses(
        self, request: pb.ListProcessesRequest, context: Context
    ) -> pb.ListProcessesReply:
        await _require_open_files(context)
        terms = [Term(term.label, term.text) for term in request.terms]
        reply = listing_message(await self._discovery.list_processes(terms, measure_cpu=request.measure_cpu))
        if self._settings.allow_recording:
            await asyncio.to_thread(add_recordings, self.flight, reply)
            if request.last or request.since:
                given = {name: value for name in WINDOW_OPTIONS if (value := getattr(request, name))}
                window = window_of(CaptureOptions.model_validate({"kind": "wall", **given}), 0.0)
                add_ended(self.flight, reply, terms, *window)
        return reply


async def _require_open_files(context: Context) -> None:
    if problem := open_files.shortage():
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, problem.detail)


def _failure(code: ErrorCode, detail: str) -> pb.GetProfilingStatsReply:
    return pb.GetProfilingStatsReply(error=pb.Problem(code=code, detail=detail, remedy=code.default_remedy))
