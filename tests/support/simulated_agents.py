"""Many agents in one process, for load and fault tests. They profile nothing, and invent a small result.

They use the real agent's code for the secret, the ledger of ids and the node's capture slots.

    python tests/support/simulated_agents.py --url URL --token AGENT_TOKEN --count 100

It prints `ready` once nodes sim-0, sim-1 and so on have all registered, and runs until it is signalled.
"""

import argparse
import asyncio
import json
import random
import secrets
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import grpc
import httpx

from fleetprof.agent_client import SERVER_OPTIONS
from fleetprof.common.network import join_address
from fleetprof.common.open_files import raise_open_file_limit
from fleetprof.common.process_key import ProcessKey
from fleetprof.model.nodes import HEARTBEAT_SECONDS, Registration
from fleetprof.model.protocol import PROTOCOL
from fleetprof.profile import model
from fleetprof.profile.result import pack
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import add_ReporterServiceServicer_to_server
from fleetprof_workers.agent.rpc.ledger import Ledger
from fleetprof_workers.agent.rpc.service import Reporter, RequireSecret
from fleetprof_workers.probe.capture.locks import Slots, Stopped

COMMAND = "python simulated.py"
BALLAST = "ballast"
_RATE = 100


def ballast(profiling_id, size):
    """What `--result-bytes` attaches. It doesn't compress, and differs for each id."""
    return random.Random(profiling_id).randbytes(size)


def made_up_profile(process, kind, started_at, elapsed, partial):
    """`main` spends 70% in `hot` and 30% in `cold`."""
    samples = max(round(elapsed * _RATE), 10)
    hot = samples * 7 // 10
    runs = [model.SampleRun(stack, count, count / _RATE) for stack, count in enumerate((hot, samples - hot))]
    process.threads = [model.Thread(thread_id=process.pid, name="MainThread", runs=runs)]
    process.segments = [model.Segment(mode="pausing", elapsed=elapsed, rate=_RATE, ticks=samples)]
    return model.Profile(
        kind=kind,
        unit="seconds",
        started_at=datetime.fromtimestamp(started_at, UTC),
        elapsed=elapsed,
        partial=partial,
        frames=[
            model.StackFrame(name, "simulated.py", 1 + i) for i, name in enumerate(("main", "hot", "cold"))
        ],
        stacks=[(0, 1), (0, 2)],
        processes=[process],
    )


def add_stacks(profile, count):
    """Adds distinct stacks of 10 to 40 frames, from 3,000 functions, with one sample each."""
    if not count:
        return
    chance, first = random.Random(count), len(profile.frames)
    profile.frames += [model.StackFrame(f"step_{n}", f"module_{n % 100}.py", n) for n in range(3000)]
    for number in range(count):
        shared = profile.stacks[chance.randrange(len(profile.stacks))][: chance.randint(9, 36)]
        own = (first + chance.randrange(3000) for _ in range(max(10 - len(shared), 3)))
        profile.stacks.append((*shared, *own))
        profile.processes[0].threads[0].runs.append(model.SampleRun(number + 2, 1, 1 / _RATE))


class SimulatedReporter(Reporter):
    def __init__(self, node_id, options):
        self.node_id, self._options = node_id, options
        self._instance = uuid.uuid4().hex
        self._slots = Slots(options.max_captures)
        self.ledger = Ledger()
        self.has_registered = False

    async def GetProfilingStats(self, request, context):
        if request.agent_instance != self._instance:
            return pb.GetProfilingStatsReply(error=pb.Problem(code="agent_restarted"))
        reply = await self.ledger.capture_once(request.profiling_id, partial(self._capture, request))
        return reply or pb.GetProfilingStatsReply(error=pb.Problem(code="result_lost"))

    async def _capture(self, request, stop):
        pid = request.pid or ProcessKey.parse(request.process_key).inner_pid
        try:
            async with self._slots.hold(stop, in_batch=request.in_batch):
                started_at = time.time()
                self._record_start(
                    profiling_id=request.profiling_id, node_id=self.node_id, pid=pid, at=started_at
                )
                with suppress(TimeoutError):
                    async with asyncio.timeout(request.duration_seconds):
                        await stop.wait()
        except Stopped:
            return pb.GetProfilingStatsReply(cancelled=True), b""
        described = {"pid": pid, "command": COMMAND, "python": "3.11.0"}
        process = model.ProfiledProcess(node_id=self.node_id, **described)
        profile = made_up_profile(process, request.kind, started_at, time.time() - started_at, stop.is_set())
        add_stacks(profile, self._options.stacks)
        size = self._options.result_bytes
        reply = pb.GetProfilingStatsReply(
            cancelled=stop.is_set(), started_at=started_at, process=pb.Process(**described)
        )
        return reply, pack(profile, {BALLAST: ballast(request.profiling_id, size)} if size else None)

    def _record_start(self, **start):
        if self._options.starts_file:
            self._options.starts_file.write(json.dumps(start) + "\n")

    async def ReleaseResults(self, request, context):
        reply = await super().ReleaseResults(request, context)
        if self._options.releases_file:
            self._options.releases_file.write("".join(f"{id}\n" for id in request.profiling_ids))
        return reply

    async def Diagnose(self, request, context):
        return pb.DiagnoseReply()

    async def ListProcesses(self, request, context):
        listed = [
            pb.ListedProcess(
                pid=pid,
                process_key=str(ProcessKey(self._instance, 1, pid, 1)),
                command=COMMAND,
                python="3.11.0",
                in_agent_namespace=True,
            )
            for pid in range(1, self._options.processes + 1)
        ]
        return pb.ListProcessesReply(processes=listed)

    async def start(self):
        """Starts the gRPC server, and returns the registration."""
        options, secret = self._options, secrets.token_urlsafe()
        self._server = grpc.aio.server(interceptors=[RequireSecret(secret)], options=SERVER_OPTIONS)
        add_ReporterServiceServicer_to_server(self, self._server)
        port = self._server.add_insecure_port(join_address(options.host, 0))
        await self._server.start()
        registration = Registration(
            protocol=PROTOCOL,
            instance=self._instance,
            secret=secret,
            host=options.host,
            port=port,
            labels={"simulated": "yes"},
            kinds=["cpu", "wall", "gil"],
            boot_id=self._instance,
            pid_namespace=1,
        )
        return registration.model_dump(mode="json")

    async def keep_registered(self, http):
        registration = await self.start()
        while True:
            with suppress(httpx.HTTPError):
                reply = await http.put(f"/api/v1/nodes/{self.node_id}", json=registration)
                if reply.is_client_error:
                    raise SystemExit(reply.text)
                self.has_registered |= reply.is_success
            await asyncio.sleep(HEARTBEAT_SECONDS if self.has_registered else 0.2)


async def serve(options):
    reporters = [SimulatedReporter(f"{options.prefix}-{n}", options) for n in range(options.count)]
    headers = {"Authorization": f"Bearer {options.token}"}
    async with httpx.AsyncClient(
        base_url=options.url,
        headers=headers,
        trust_env=False,
        limits=httpx.Limits(max_connections=8),
        timeout=30,
    ) as http:
        heartbeats = asyncio.gather(*(reporter.keep_registered(http) for reporter in reporters))
        while not (heartbeats.done() or all(reporter.has_registered for reporter in reporters)):
            await asyncio.sleep(0.02)
        if not heartbeats.done():
            print("ready", flush=True)
        await heartbeats


def appended(path):
    return open(path, "a", buffering=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", required=True)
    parser.add_argument("--token", required=True, help="An agent token.")
    parser.add_argument("--count", type=int, default=1, help="How many nodes.")
    parser.add_argument("--prefix", default="sim", help="What their ids begin with.")
    parser.add_argument("--host", default="127.0.0.1", help="Where they listen.")
    parser.add_argument("--processes", type=int, default=10, help="Each lists pids 1 to this, for selectors.")
    parser.add_argument("--max-captures", type=int, default=10**6, help="At once, on each.")
    parser.add_argument("--stacks", type=int, default=0, help="Adds this many stacks to each result.")
    parser.add_argument("--result-bytes", type=int, default=0, help="Makes each result this much larger.")
    parser.add_argument(
        "--starts-file",
        type=appended,
        help="Gets a line of JSON as each capture begins: profiling_id, node_id, pid, at.",
    )
    parser.add_argument("--releases-file", type=appended, help="Gets the id of each result that is dropped.")
    options = parser.parse_args()
    raise_open_file_limit()
    asyncio.run(serve(options))


if __name__ == "__main__":
    main()
