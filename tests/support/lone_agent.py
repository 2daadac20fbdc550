"""A real agent that tests call over gRPC, as a worker would. Only the API it registers with is fake."""

import json
import queue
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from fleetprof.profile.result import Result
from fleetprof.profile.summary.summarize import summarize
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceStub
from support.processes import script
from support.serving import serving
from support.waiting import wait_for


class Captured:
    def __init__(self, reply, packed):
        self.reply, self.error = reply, reply.error
        self.warnings = {warning.code: warning.detail for warning in reply.warnings}
        self.result = Result(packed) if packed else None
        self.profile = self.result.profile() if packed else None
        self.summary = summarize(self.profile) if packed else None
        self.findings = {finding.code: finding for finding in self.summary.findings} if packed else {}

    def share(self, function):
        return sum(entry.total_share for entry in self.summary.top if entry.function == function)


class LoneAgent:
    def __init__(self, processes, *flags, prefix=(), answer=True, **options):
        registrations = self.registrations = queue.SimpleQueue()

        class Registry(BaseHTTPRequestHandler):
            def do_PUT(self):
                registrations.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                if not answer:
                    return
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._open = ExitStack()
        registry = self._open.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), Registry)))
        url = f"http://127.0.0.1:{registry.server_port}"
        argv = [script("fleetprof-agent"), "--url", url, "--token", "test", "--node-id", "lone", *flags]
        self.process = processes.start([*prefix, *argv], **options)
        wait_for(
            lambda: registrations.qsize() or self.process.poll() is not None, "the agent to register", 60
        )
        assert registrations.qsize(), f"the agent ended with status {self.process.returncode}"
        self.registration = registrations.get()
        self.metadata = [("authorization", f"Bearer {self.registration['secret']}")]
        self._channel = grpc.insecure_channel(
            f"127.0.0.1:{self.registration['port']}", [("grpc.enable_http_proxy", 0)]
        )
        self.stub = ReporterServiceStub(self._channel)

    def begin(self, kind, pid, duration=1.0, **fields):
        """Gives the profiling_id and the call, for `collect`."""
        fields.setdefault("profiling_id", str(uuid.uuid4()))
        request = pb.GetProfilingStatsRequest(kind=kind, pid=pid, duration_seconds=duration, **fields)
        call = self.stub.GetProfilingStats.future(request, metadata=self.metadata, timeout=150)
        return request.profiling_id, call

    def collect(self, profiling_id, call):
        reply = call.result()
        packed = reply.result
        if reply.result_bytes > len(packed):
            request = pb.FetchResultRequest(profiling_id=profiling_id)
            packed = b"".join(part.chunk for part in self.stub.FetchResult(request, metadata=self.metadata))
        return Captured(reply, packed)

    def capture(self, kind, pid, duration=1.0, **fields):
        return self.collect(*self.begin(kind, pid, duration, **fields))

    def cancel(self, profiling_id):
        self.stub.CancelProfiling(
            pb.CancelProfilingRequest(profiling_id=profiling_id), metadata=self.metadata
        )

    def listing(self, **fields):
        reply = self.stub.ListProcesses(pb.ListProcessesRequest(**fields), metadata=self.metadata, timeout=60)
        return {process.pid: process for process in reply.processes}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._open.close()
