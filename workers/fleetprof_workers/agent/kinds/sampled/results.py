"""From py-spy's recordings and the kernel's readings to the profile model, with what limits trust in it."""

from functools import cache, partial
from itertools import groupby

from fleetprof.common.source_paths import BOOTSTRAP_FILE
from fleetprof.common.text import format_value, plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Process, Profile, Run, Segment, Thread, add_up
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.stacks.capture import mark_lock_waits
from fleetprof_workers.agent.process import sources
from fleetprof_workers.agent.samplers.pyspy.planner import PAUSE_SHARE
from fleetprof_workers.agent.samplers.pyspy.recorder import Sampler
from fleetprof_workers.agent.samplers.pyspy.wakeup_filter import without_woken_samples

_FEW_SAMPLES = 50


def assemble(capture: Capture, samplers: list[Sampler]) -> None:
    for sampler in samplers:
        process = _build_process(capture, sampler)
        capture.profile.processes.append(process)
        _warn_about_plans(capture, sampler)
        _warn_about_totals(capture, sampler, process)
    samples = sum(run.samples for run in capture.profile.totals())
    if 0 < samples < _FEW_SAMPLES:
        points = min(100, 100 / samples**0.5)
        capture.warn(
            WarningCode.FEW_SAMPLES,
            f"Only {plural(samples, 'sample')}: a share can be off by {points:.0f} points. "
            "Profile for longer, or while the process is busier.",
        )


def _build_process(capture: Capture, sampler: Sampler) -> Process:
    process, watch = sampler.process, sampler.watch
    threads = {thread.thread_id: thread for thread in process.threads}
    for stretch in sampler.stretches:
        plan, recording = stretch.plan, stretch.recording
        mode = "pausing" if plan.pausing else "nonpausing"
        process.segments.append(
            Segment(mode=mode, elapsed=stretch.elapsed, rate=plan.rate, ticks=stretch.ticks)
        )
        # py-spy would weigh a sample as 1/rate even when it lags. A failed tick stands for no time.
        good_ticks = max([stretch.ticks - recording.errors, 1, *(len(t.samples) for t in recording.threads)])
        weight = stretch.elapsed / good_ticks
        frames = [capture.table.frame(frame) for frame in recording.frames]
        for sampled in recording.threads:
            thread_id = sampler.kernel_ids.get(sampled.thread_id) or watch.kernel_id(sampled.thread_id)
            thread = threads.setdefault(thread_id, Thread(thread_id=thread_id))
            thread.name = thread.name or sampled.name
            for stack, repeats in groupby(sampled.samples):
                count = sum(1 for _ in repeats)
                index = capture.table.stack_of_indexes(tuple(frames[frame] for frame in stack))
                thread.runs.append(Run(index, count, round(count * weight, 7)))

    process.threads = list(threads.values())
    process.run_queue_seconds = round(watch.run_queue_seconds(), 6)
    pauses = sum(stretch.ticks for stretch in sampler.stretches if stretch.plan.pausing)
    only_sleeps = cache(partial(sources.only_sleeps, sampler.target))
    for thread in process.threads:
        thread.cpu_seconds = watch.cpu_seconds(thread.thread_id)
        thread.readings = dict(watch.readings.get(thread.thread_id, {}))
        _leave_out_the_hold(capture.profile, thread)
        if capture.options.kind == "cpu":
            thread.runs = without_woken_samples(
                capture.profile, thread, pauses=pauses, elapsed=process.elapsed, only_sleeps=only_sleeps
            )
    waits = [
        (thread, waits_in)
        for thread in process.threads
        if (waits_in := _waiting_stack(capture, thread)) is not None
    ]
    mark_lock_waits(capture, sampler.target, waits)
    return process


def _leave_out_the_hold(profile: Profile, thread: Thread) -> None:
    """A command that the CLI starts waits for the profiler, and that wait is not the program's."""

    def is_held(stack: int) -> bool:
        frame = profile.frames[profile.stacks[stack][-1]]
        return frame.function == "_wait_for_the_profiler" and frame.file.endswith(BOOTSTRAP_FILE)

    if thread.dump and is_held(thread.dump.stack):
        thread.dump = None
        thread.runs = [run for run in thread.runs if not is_held(run.stack)]


def _waiting_stack(capture: Capture, thread: Thread) -> int | None:
    """Where a thread that was seen waiting on a futex waits, as far as this capture shows."""
    if not thread.readings.get("lock"):
        return None
    if capture.options.kind == "wall" and thread.runs:
        return max(add_up(thread.runs), key=lambda run: run.weight).stack
    return thread.dump.stack if thread.dump and thread.dump.activity == "lock" else None


def _warn_about_plans(capture: Capture, sampler: Sampler) -> None:
    options, stretches, pid = capture.options, sampler.stretches, sampler.target.pid
    elapsed = sum(stretch.elapsed for stretch in stretches) or 1e-9
    ticks = sum(stretch.ticks for stretch in stretches)
    planned = sum(stretch.plan.rate * stretch.elapsed for stretch in stretches)

    if unpaused := sum(stretch.elapsed for stretch in stretches if not stretch.plan.pausing):
        part = "" if unpaused == elapsed else f" for {unpaused:.1f} of {elapsed:.1f} s"
        why = (
            "" if options.sampling == "nonpausing" or sampler.was_stopped else ", to keep it running at speed"
        )
        capture.warn(
            WarningCode.TORN_STACKS,
            f"Pid {pid} was sampled without pausing{part}{why}. A stack that changed while it was read can "
            "mix frames of different calls: trust the outer callers more than very short inner ones.",
        )
    if options.rate and (lowest := min(stretch.plan.rate for stretch in stretches)) < options.rate:
        capture.warn(
            WarningCode.RATE_CAPPED,
            f"Pid {pid} was sampled at {lowest} Hz, not {options.rate} Hz, to stay within this node's limits "
            "(--max-rate, --max-pause, --cpu-budget).",
        )
    # Ticks come at random times, so their count varies by its square root even when py-spy keeps up.
    if ticks < min(0.8 * planned, planned - 4 * planned**0.5):
        capture.warn(
            WarningCode.SAMPLING_LAG,
            f"Sampling of pid {pid} fell behind: {ticks / elapsed:.0f} Hz of the {planned / elapsed:.0f} Hz "
            "planned. Weights follow the time that really passed, but busy moments may be under-sampled.",
        )
    paused = sum(stretch.paused_seconds for stretch in stretches) / elapsed
    if paused > 2 * PAUSE_SHARE:
        capture.warn(
            WarningCode.TARGET_SLOWED,
            f"Sampling paused pid {pid} for about {min(paused, 1):.0%} of the time. "
            "With the default `rate` and `sampling`, it is held to 5%.",
        )
    errors = sum(stretch.recording.errors for stretch in stretches)
    if errors > max(2, 0.1 * ticks):
        capture.warn(
            WarningCode.SAMPLING_ERRORS,
            f"{errors} of {ticks} reads of pid {pid} failed, so the profile may miss what it did then.",
        )


def _warn_about_totals(capture: Capture, sampler: Sampler, process: Process) -> None:
    """Holds a CPU profile against the CPU time that the kernel counted."""
    if capture.options.kind != "cpu" or process.cpu_seconds is None:
        return
    total, counted = process.total, process.cpu_seconds
    samples = sum(run.samples for thread in process.threads for run in thread.runs)
    ticks = sum(segment.ticks for segment in process.segments)
    noise = 0.2 * counted + (3 * samples**0.5 + 3) * process.elapsed / max(ticks, 1)
    comparison = (
        f"The samples of pid {process.pid} add up to {format_value(total, 'seconds')}, and the kernel "
        f"counted {format_value(counted, 'seconds')} of CPU time."
    )
    if any(stretch.threads == "gil" for stretch in sampler.stretches):
        if capture.node.pyspy.knows_thread_ids(sampler.target):
            why = f"with Python {process.python} in this mode"
        else:
            why = "from outside its PID namespace, which the agent may not enter (see `fleetprof doctor`)"
        capture.warn(
            WarningCode.GIL_ONLY,
            f"py-spy can't tell running threads from waiting ones {why}. So only the holder of the GIL was "
            f"sampled, and native code that releases it is missing; kind `wall` shows it. {comparison}",
        )
    elif total > counted + noise:
        starved = (process.run_queue_seconds or 0) > (total - counted) / 2
        cause = "waiting for a free core" if starved else "briefly woken, as when they compete for the GIL,"
        capture.warn(WarningCode.OVERCOUNTED, f"{comparison} Threads that are {cause} count as running too.")
    elif total < counted - noise - 0.02 * process.elapsed:
        capture.warn(
            WarningCode.UNDERCOUNTED,
            f"{comparison} The rest was spent in threads that run no Python code, in waking up, or in bursts "
            "that were over before py-spy got a core.",
        )
