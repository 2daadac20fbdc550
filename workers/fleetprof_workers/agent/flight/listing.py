"""Adds what the flight recorder knows to a list of processes."""

import time

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.flight.recorder import FlightRecorder

_STALL_FRAMES = 64


def add_recordings(flight: FlightRecorder, reply: pb.ListProcessesReply) -> None:
    """Runs off the event loop."""
    now = time.monotonic()
    for process in reply.processes:
        history = flight.get(process.process_key)
        if not history or history.serial is None or (since := history.ring.since) is None:
            continue
        process.recorded_seconds = round(min(now - since, history.keep), 1)
        if (watch := history.stalls) and (stall := watch.longest(now)):
            process.stall.seconds, process.stall.thread = round(stall.seconds, 1), stall.thread
            for function, file, line in stall.frames[::-1][:_STALL_FRAMES]:
                process.stall.frames.add(function=function, file=file, line=line)
