"""Memory profiles against memray by hand. Prints a Markdown table; exits 1 if the target ratio is missed.

Run: python benchmarks/memory.py [--trials N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import grpc
import psutil

from fleetprof.profile.result import Result
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceStub

TARGET_RATIO = 0.75
_SCRIPTS = Path(sysconfig.get_path("scripts"))
# For each line on its input it gives its rounds so far, and the longest gap between two since the last line.
_TARGET = """
import ctypes, select, sys, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER, for Yama
def serve():
    time.sleep(0.001)
    bytearray(10_000)
def allocate():
    for number in range(500):
        bytearray(1000), str(number)
step, rounds, longest, last = globals()[sys.argv[1]], 0, 0.0, time.monotonic()
while True:
    step()
    now = time.monotonic()
    rounds, longest, last = rounds + 1, max(longest, now - last), now
    if select.select([0], [], [], 0)[0]:
        sys.stdin.readline()
        print(rounds, longest, flush=True)
        longest = 0.0
"""


class Target:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process, self.pid = process, process.pid
        self.reading()

    def reading(self) -> tuple[int, float]:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        rounds, longest = self._process.stdout.readline().split()
        return int(rounds), float(longest)

    def rounds_a_second(self) -> float:
        """Of its own CPU time, so that other load on the machine counts for little."""
        process = psutil.Process(self.pid)
        before, used = self.reading()[0], sum(process.cpu_times()[:2])
        time.sleep(0.6)
        return (self.reading()[0] - before) / (sum(process.cpu_times()[:2]) - used)


@contextmanager
def target(step: str) -> Iterator[Target]:
    argv = [sys.executable, "-c", _TARGET, step]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as one:
        try:
            yield Target(one)
        finally:
            one.kill()


class Agent:
    def __init__(self, channel: grpc.Channel, secret: str) -> None:
        self._stub = ReporterServiceStub(channel)
        self._metadata = (("authorization", f"Bearer {secret}"),)

    def profile(self, pid: int, duration: float = 1.0, **options: Any) -> None:
        name = str(uuid.uuid4())
        request = pb.GetProfilingStatsRequest(
            profiling_id=name, kind="memory", pid=pid, duration_seconds=duration, **options
        )
        reply = self._stub.GetProfilingStats(request, metadata=self._metadata)
        assert reply.result_bytes, reply.error
        parts = self._stub.FetchResult(pb.FetchResultRequest(profiling_id=name), metadata=self._metadata)
        assert Result(b"".join(part.chunk for part in parts)).attachment("memray-flamegraph")


@contextmanager
def agent() -> Iterator[Agent]:
    """A real agent. It registers with a stand-in for the API, and is called as a worker would call it."""
    registration: dict[str, Any] = {}

    class Registry(BaseHTTPRequestHandler):
        def do_PUT(self) -> None:
            registration.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Registry) as registry:
        registry.timeout = 60
        flags = [
            "--url",
            f"http://127.0.0.1:{registry.server_port}",
            "--token",
            "benchmark",
            "--allow-memory",
        ]
        with subprocess.Popen([_SCRIPTS / "fleetprof-agent", *flags, "--log-level", "error"]) as process:
            try:
                registry.handle_request()
                address = f"127.0.0.1:{registration['port']}"
                with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                    yield Agent(channel, registration["secret"])
            finally:
                process.kill()


def by_hand(pid: int) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def memray(*arguments: object) -> None:
            argv = [sys.executable, "-m", "memray", *map(str, arguments)]
            subprocess.run(argv, check=True, capture_output=True, cwd=folder)

        memray("attach", "-o", "capture.bin", pid)
        time.sleep(2)
        memray("detach", pid)
        memray("flamegraph", "-o", "report.html", "capture.bin")


def timed(profile: Callable[[int], None]) -> tuple[float, float, float]:
    """On a fresh target: seconds in all, its longest stall in milliseconds, and the MiB that it keeps."""
    with target("serve") as one:
        before, began = psutil.Process(one.pid).memory_info().rss, time.monotonic()
        profile(one.pid)
        seconds = time.monotonic() - began
        return seconds, one.reading()[1] * 1000, (psutil.Process(one.pid).memory_info().rss - before) / 2**20


def slowdown(ours: Agent, options: dict[str, bool]) -> tuple[float, float]:
    """How many times slower a loop that only allocates is, while it is traced and afterwards."""
    with target("allocate") as one:
        usual = one.rounds_a_second()
        tracing = threading.Thread(target=ours.profile, args=(one.pid, 1.0), kwargs=options)
        tracing.start()
        # Our thread, and then memray's own.
        while psutil.Process(one.pid).num_threads() < 3 and tracing.is_alive():
            time.sleep(0.01)
        during = one.rounds_a_second()
        tracing.join()
        return usual / during, usual / one.rounds_a_second()


def medians(trials: list[Any]) -> list[float]:
    return [statistics.median(column) for column in zip(*trials, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = range(parser.parse_args().trials)
    with agent() as ours:
        pairs = [(timed(ours.profile), timed(by_hand)) for _ in trials]
        new, old = (medians(list(side)) for side in zip(*pairs, strict=True))
        print(f"Medians of {len(trials)} trials, {os.cpu_count()} cores, Python {sys.version.split()[0]}.\n")
        print("| A 1 s profile | fleetprof | By hand | Ratio |\n|---|---|---|---|")
        rows = [
            ("Request to result", "{:.2f} s"),
            ("Target's longest stall", "{:.0f} ms"),
            ("RSS it keeps", "{:.0f} MiB"),
        ]
        for (name, form), mine, theirs in zip(rows, new, old, strict=True):
            print(f"| {name} | {form.format(mine)} | {form.format(theirs)} | {mine / theirs:.2f} |")
        print("\n| CPU time of a loop that only allocates | While traced | Afterwards |\n|---|---|---|")
        for option in ("", "native", "trace_python_allocators"):
            during, after = medians([slowdown(ours, {option: True} if option else {}) for _ in trials])
            print(f"| {f'with `{option}`' if option else 'by default'} | {during:.1f}x | {after:.2f}x |")
    if new[0] > TARGET_RATIO * old[0]:
        sys.exit(f"A profile took more than {TARGET_RATIO} of the time by hand.")


if __name__ == "__main__":
    main()
