"""One reader process: takes jobs from the agent, one at a time, until the agent closes its socket."""

import gc
import os
import resource
import socket
import time
from collections.abc import Mapping
from contextlib import closing
from itertools import chain, repeat
from typing import Any

from fleetprof.common.linux import READER_NAME, set_process_name
from fleetprof_workers.probe.cpython.tasks.snapshot import awaited_by_threads
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.linux.ptrace import Tracer
from fleetprof_workers.probe.native.tables.client import Tables
from fleetprof_workers.probe.samplers.builtin.reader import event_loops
from fleetprof_workers.probe.samplers.builtin.reader.channel import AgentChannel
from fleetprof_workers.probe.samplers.builtin.reader.dump import dump, probe
from fleetprof_workers.probe.samplers.builtin.reader.failures import READ_ERRORS, failure_of
from fleetprof_workers.probe.samplers.builtin.reader.flight import FlightReader
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    Dumped,
    EventLoops,
    ReaderJob,
    SampleReport,
    Update,
)
from fleetprof_workers.probe.samplers.builtin.reader.ranks import has_unseen_waits
from fleetprof_workers.probe.samplers.builtin.reader.recording import Recording
from fleetprof_workers.probe.samplers.builtin.reader.task_recording import TaskRecording
from fleetprof_workers.probe.samplers.builtin.reader.thread_stacks import ThreadStacks

_MAX_MEMORY_BYTES = 2**30
# A reader that is killed loses the samples since its last report.
_FIRST_REPORT_SECONDS = 0.1
_REPORT_SECONDS = 1.0
# A thread gives its native stack only once it has a core.
_PATIENCE_SECONDS = 0.05


class Worker:
    def __init__(self, control: socket.socket, output: socket.socket) -> None:
        self._tracer = Tracer()
        self._channel = AgentChannel(control, output, self._tracer)
        self._tables = Tables()

    def serve(self) -> None:
        resource.setrlimit(
            resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
        # A collection in the middle of a copy would delay the target for longer.
        gc.disable()
        # Exiting is the only way to let go of a thread that has yet to stop.
        while not self._tracer.pending:
            job, locks = self._channel.receive()
            if job is None:
                return
            # An update can arrive just after its recording has ended.
            if "action" not in job:
                continue
            if job["action"] == "follow":
                FlightReader(self._channel, job, self._tables).run()
                return
            reply = self._run(job)
            set_process_name(READER_NAME)
            for lock in locks:
                os.close(lock)
            self._channel.send({**reply, "reusable": not self._tracer.pending})
            self._channel.send_rest()
            # A dump leaves little behind, and the agent may need this core to send it on.
            gc.collect(2 if job["action"] == "record" else 0)

    def _run(self, job: ReaderJob) -> Mapping[str, Any]:
        try:
            tracer = self._tracer if job["may_pause"] else None
            if job.get("native"):
                self._tables.start()
            with (
                closing(Cores()) as cores,
                closing(InspectedProcess(job["pid"], job["start_ticks"], cores, tracer)) as process,
            ):
                if job["action"] == "record":
                    return self._record(process, job)
                if job["action"] == "probe":
                    return probe(process)
                return self._dump(process, job)
        except READ_ERRORS as error:
            return failure_of(error)

    def _want_native_stacks(self, process: InspectedProcess, job: ReaderJob) -> None:
        if job.get("native") or (job["action"] == "dump" and has_unseen_waits(process)):
            process.read_native_stacks(
                self._tables, self._tracer if job.get("may_stop") else None, _PATIENCE_SECONDS
            )

    def _dump(self, process: InspectedProcess, job: ReaderJob) -> Dumped:
        self._want_native_stacks(process, job)
        with_locals, loops, threads = job.get("locals", False), Loops(process), ThreadStacks(process)
        dumped = dump(
            process,
            threads,
            pause=job["may_pause"],
            with_locals=with_locals,
            with_native=job.get("native", False),
        )
        # A thread that has yet to stop must be let go soon, which only exiting does.
        if self._tracer.pending:
            return dumped
        if event_loops.notice_loops(loops, dumped):
            event_loops.watch_briefly(loops)
        dumped["event_loops"] = event_loops.describe(loops, threads, with_locals=with_locals)
        return dumped

    def _record(self, process: InspectedProcess, job: ReaderJob) -> SampleReport:
        loops, threads = Loops(process), ThreadStacks(process)
        dumped = dump(process, threads, pause=False)
        dumped["resources"] = awaited_by_threads(process.tasks, threads)
        self._channel.send(dumped)
        event_loops.notice_loops(loops, dumped)
        self._want_native_stacks(process, job)
        if process.native:
            # It loads the tables of the libraries in use, which would otherwise hold up the ticks.
            dump(process, ThreadStacks(process), pause=False, with_native=True)
        recording = (
            TaskRecording(loops, job["limits"])
            if job.get("tasks")
            else Recording(loops, job["kind"], job["limits"], pause=job["may_pause"])
        )
        with closing(recording):
            last = self._sample(recording, recording.began_at + job["duration"], process.pid)
        if recording.end or self._tracer.pending:
            last["event_loops"] = EventLoops(loops=loops.take_reports(), tasks=None)
            return last
        # By now, threads matter only as the holders of what tasks wait for.
        if loops.watches:
            threads.refresh()
        else:
            threads = ThreadStacks(process)
        last["event_loops"] = event_loops.describe(loops, threads)
        return last

    def _sample(self, recording: Recording | TaskRecording, ends_at: float, pid: int) -> SampleReport:
        pacer, report_at = recording.pacer, recording.began_at
        intervals = chain([_FIRST_REPORT_SECONDS], repeat(_REPORT_SECONDS))
        own_cpu_at_start, ticks = time.thread_time(), 0
        recording.tick(ends_at)
        set_process_name(f"{READER_NAME}{pid}")
        while not recording.end:
            if (now := time.monotonic()) >= report_at:
                message = recording.next_message(min(pacer.slot_start, now, ends_at), is_last=False)
                ticks += message["counts"]["ticks"]
                message["demand"] = (time.thread_time() - own_cpu_at_start) / ticks * pacer.limits["rate"]
                self._channel.queue(message)
                report_at = now + next(intervals)
                gc.collect(0)
            recording.choose_core()
            # Only now, so that the agent wakes on the core that we have left, and not on the target's.
            if self._channel.unsent_bytes:
                self._channel.send_some()
            # Steady ticks don't send.
            steady_until = 0.0 if self._channel.unsent_bytes else min(report_at, ends_at)
            if recording.tick_while_steady(steady_until, self._channel.descriptors) and report_at < ends_at:
                report_at = 0.0
                continue
            # The agent expects reports even when ticks are far apart.
            wakes_at = min(pacer.due_at, ends_at, report_at + _REPORT_SECONDS)
            if self._channel.wait(wakes_at - time.monotonic()):
                update: Update | None = self._channel.receive()[0]
                if update is None or update.get("stop"):
                    break
                pacer.set_cores(update["cores"])
            elif (now := time.monotonic()) >= wakes_at == ends_at:
                break
            elif now >= wakes_at == pacer.due_at:
                recording.tick(ends_at)
        return recording.next_message(min(time.monotonic(), ends_at), is_last=True)
