"""The gRPC service, extended with the health metrics that the agent sends in its heartbeat."""

import asyncio
import time

from fleetprof.model.health import Vitals
from fleetprof.runtime.readings import Readings
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.capture.context import NodeResources
from fleetprof_workers.agent.rpc.service import Context, Reporter


class MeasuredReporter(Reporter):
    def __init__(self, node: NodeResources, instance: str) -> None:
        super().__init__(node, instance)
        self.readings = Readings()
        self._calls_in_flight = 0

    async def GetProfilingStats(
        self, request: pb.GetProfilingStatsRequest, context: Context
    ) -> pb.GetProfilingStatsReply:
        arrived_at = time.time()
        self._calls_in_flight += 1
        try:
            reply = await super().GetProfilingStats(request, context)
        finally:
            self._calls_in_flight -= 1
        # A retried call joins a capture that has already started, so it has no queue wait.
        if reply.started_at >= arrived_at:
            self.readings.queue_waits.append(reply.started_at - arrived_at)
        return reply

    def vitals(self) -> Vitals:
        return self.readings.vitals(
            calls_in_flight=self._calls_in_flight, asyncio_tasks=len(asyncio.all_tasks())
        )
