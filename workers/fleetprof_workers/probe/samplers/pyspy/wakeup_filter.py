"""Removes samples of threads that had only just been woken from a CPU profile.

py-spy counts a thread as running while it waits for a core. One that has just been woken, by work or by the
last pause, still shows the line that it slept on. The kernel's count of its CPU time says how many of those
samples can be true.
"""

from collections.abc import Callable

from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.model import Profile, Thread
from fleetprof.profile.samples import SampleRun, StackFrame, add_up

# The CPU time that a parked thread spends on being woken for one pause, at most.
_WAKE_SECONDS = 100e-6
# A busier thread waits for a core wherever it is preempted, which favours no line.
_MAX_RUNNING_SHARE = 0.6


def without_woken_samples(
    profile: Profile,
    thread: Thread,
    *,
    pauses: int,
    elapsed: float,
    only_sleeps: Callable[[StackFrame], bool],
) -> list[SampleRun]:
    totals = add_up(thread.runs)
    sampled = sum(run.weight for run in totals)
    if not totals or thread.cpu_seconds is None:
        return thread.runs
    only_woken = thread.cpu_seconds <= _WAKE_SECONDS * pauses
    if not only_woken and sampled > _MAX_RUNNING_SHARE * elapsed:
        return thread.runs

    def in_python(stack: int) -> list[StackFrame]:
        return [frame for frame in profile.frames_of(stack) if frame.file.endswith(".py")]

    def place(stack: int) -> list[tuple[str, int]]:
        return [frame[1:] for frame in in_python(stack)]

    commonest = max(totals, key=lambda run: run.samples)
    sleeps_at = None
    if thread.dump and not thread.dump.active and (only_woken or thread.dump.activity != "gil"):
        sleeps_at = place(thread.dump.stack)
    elif only_woken and commonest.samples >= 3 and commonest.weight > 5 * thread.cpu_seconds:
        # It started or settled after the first dump, but can't have run there for that long.
        sleeps_at = place(commonest.stack)
    asleep = {r.stack for r in totals if place(r.stack) == sleeps_at or classify(in_python(r.stack)).wait}

    def does_no_work(stack: int) -> bool:
        frames = in_python(stack)
        return bool(frames) and (_only_waits(frames[-1]) or only_sleeps(frames[-1]))

    # Other lines that a thread sleeps on can work too: a read copies data, and uvloop runs in C.
    false = {stack for stack in asleep if only_woken or does_no_work(stack)}
    runs = [run for run in thread.runs if run.stack not in false]
    suspect = sum(run.weight for run in runs if run.stack in asleep)
    excess = min(sum(run.weight for run in runs) - thread.cpu_seconds, suspect)
    return _thinned(runs, asleep, 1 - excess / suspect) if excess > 0 else runs


def _only_waits(frame: StackFrame) -> bool:
    known = roles(frame)
    return bool(known & {"event", "join", "select"}) or (frame.function == "_worker" and "item" in known)


def _thinned(runs: list[SampleRun], stacks: set[int], keep: float) -> list[SampleRun]:
    """Keeps that share of the samples of `stacks`, spread evenly over time."""
    kept, owed = [], 0.5
    for run in runs:
        if run.stack not in stacks:
            kept.append(run)
            continue
        owed += keep * run.samples
        if count := int(owed):
            owed -= count
            kept.append(SampleRun(run.stack, count, round(run.weight * count / run.samples, 7)))
    return kept
