"""Adds what the flight recorder knows to a list of processes."""

import time
from collections.abc import Sequence

from fleetprof.model.selection import Term
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.probe.process.labels import with_node_labels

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
            process.stall.request = stall.request
            for function, file, line in stall.frames[::-1][:_STALL_FRAMES]:
                process.stall.frames.add(function=function, file=file, line=line)


def add_ended(
    flight: FlightRecorder, reply: pb.ListProcessesReply, terms: Sequence[Term], since: float, until: float
) -> None:
    """Adds the processes that were recorded in that time, and are not listed because they have ended."""
    listed = {process.process_key for process in reply.processes}
    for history in flight.histories():
        ring, target = history.ring, history.target
        if history.process_key in listed or ring.since is None or ring.since >= until or ring.until <= since:
            continue
        reply.processes.add(
            pid=target.pid,
            parent_pid=target.parent_pid,
            process_key=history.process_key,
            command=target.command,
            command_line=target.command_line if target.readable_name else "",
            python=target.python_build,
            labels=with_node_labels(target.labels, flight.settings.labels),
            met_terms=target.met_terms(terms),
        )
