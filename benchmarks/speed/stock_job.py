"""The baseline's job: the same call as ours, made the way that stock RQ would make it."""

import uuid

import grpc

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceStub


def capture(port: int, secret: str, instance: str) -> bytes:
    request = pb.GetProfilingStatsRequest(
        pid=1, kind="stacks", profiling_id=str(uuid.uuid4()), agent_instance=instance
    )
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        reply = ReporterServiceStub(channel).GetProfilingStats(
            request, metadata=(("authorization", f"Bearer {secret}"),)
        )
    if not reply.result:
        raise RuntimeError(reply.error.code)
    return reply.result
