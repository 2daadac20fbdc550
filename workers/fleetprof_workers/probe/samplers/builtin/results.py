"""Turns a reader's samples into a process's threads."""

from collections import Counter

from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import ProfiledProcess, RepeatedStatement, Thread
from fleetprof.profile.samples import SampleRun, StackFrame, add_up
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.samplers.builtin import replies
from fleetprof_workers.probe.samplers.builtin.parts import SampledPart
from fleetprof_workers.probe.samplers.builtin.quality import segments_of
from fleetprof_workers.probe.samplers.builtin.reader.messages import ThreadSamples
from fleetprof_workers.probe.samplers.builtin.request_times import RequestTally
from fleetprof_workers.probe.samplers.builtin.timeline import add_timeline

# With fewer samples than this, a thread shares a total with the others like it.
_OWN_TOTAL_SAMPLES = 10
_MAX_REPEATS, _MAX_LIBRARIES = 20, 8


def cpu_scales(
    threads: dict[int, ThreadSamples], runs: dict[int, list[SampleRun]], total: float
) -> dict[int, float]:
    """By thread, the factor that makes its samples add up to the CPU time that the kernel counted.

    A thread with enough samples is scaled to its own count. The rest of the process's `total` is shared by
    the other threads' samples. It includes threads that lived too briefly to be seen, which those stand for.
    """
    sampled = {thread_id: sum(run.weight for run in runs[thread_id]) for thread_id in threads}
    scales, shared = {}, []
    for thread_id, thread in threads.items():
        # An exited thread's last count is from some time before its end.
        if sum(run.samples for run in runs[thread_id]) >= _OWN_TOTAL_SAMPLES and not thread["has_exited"]:
            scales[thread_id] = thread["cpu_seconds"] / sampled[thread_id]
            total -= thread["cpu_seconds"]
        else:
            shared.append(thread_id)
    rest = max(total, sum(threads[thread_id]["cpu_seconds"] for thread_id in shared))
    weight = sum(sampled[thread_id] for thread_id in shared)
    return scales | dict.fromkeys(shared, rest / weight if weight and rest else 1.0)


def add_samples(capture: Capture, process: ProfiledProcess, parts: list[SampledPart]) -> None:
    threads: dict[int, Thread] = {}
    process.cpu_seconds = round(sum(part.cpu_seconds for part in parts), 6)
    process.run_queue_seconds = round(
        sum(t["run_queue_seconds"] for part in parts for t in part.threads.values()), 6
    )
    for part in parts:
        process.segments += segments_of(part)
        for thread in replies.threads_of(part.dumped, capture):
            threads.setdefault(thread.thread_id, thread)
        is_cpu = capture.options.kind == "cpu"
        runs = {thread_id: list(part.runs[thread_id]) for thread_id in part.threads}
        scales = cpu_scales(part.threads, runs, part.cpu_seconds) if is_cpu else {}
        if capture.options.tasks:
            runs = _without_idle_tasks(capture, runs)
            # The ticks then cover the capture.
            scales = dict.fromkeys(part.threads, part.elapsed / part.counts["sampled_seconds"])
        for thread_id, seen in part.threads.items():
            if not (thread_id in threads or runs[thread_id]):
                continue
            thread = threads.setdefault(thread_id, Thread(thread_id=thread_id))
            thread.name = seen["name"] or thread.name
            thread.cpu_seconds = round((thread.cpu_seconds or 0.0) + seen["cpu_seconds"], 6)
            thread.readings = dict(Counter(thread.readings) + Counter(seen["readings"]))
            longest = round(seen.get("longest_collection_seconds", 0.0), 3)
            thread.longest_collection_seconds = max(thread.longest_collection_seconds, longest)
            capture.add_runs(thread, runs.pop(thread_id), scales.get(thread_id, 1.0))
    process.threads = list(threads.values())
    libraries = sum((part.libraries for part in parts), Counter[str]()).most_common(_MAX_LIBRARIES)
    process.library_cpu_seconds = {library: round(seconds, 3) for library, seconds in libraries}
    if capture.options.kind == "wall":
        tally = RequestTally()
        for part in parts:
            tally.update(part.requests)
        process.request_times = tally.times(capture)
    if capture.options.kind != "gil":
        repeats = sum((part.repeats for part in parts), Counter[tuple[str, StackFrame]]())
        process.repeated_statements = [
            RepeatedStatement(statement=statement, loop=frame, rounds=count)
            for (statement, frame), count in repeats.most_common(_MAX_REPEATS)
        ]
    if not capture.options.tasks:
        intervals = [interval for part in parts for interval in part.intervals]
        add_timeline(process, intervals, capture.samples.block_seconds)


def _without_idle_tasks(capture: Capture, runs: dict[int, list[SampleRun]]) -> dict[int, list[SampleRun]]:
    """Drops the tasks that only wait for work."""
    stacks = capture.samples.stacks
    return {
        thread_id: [run for run in add_up(each) if classify(stacks[run.stack], suspended=True).wait != "work"]
        for thread_id, each in runs.items()
    }
