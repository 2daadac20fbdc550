"""How a process was sampled by our reader, and the warnings about its accuracy."""

import math
from collections import Counter

from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import ProfiledProcess, Segment
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.cpython.stacks import SHORT_CALLS
from fleetprof_workers.probe.samplers import accuracy
from fleetprof_workers.probe.samplers.builtin import replies
from fleetprof_workers.probe.samplers.builtin.parts import SampledPart

# A tick reads every task, so it costs far more than one of threads.
TASKS_RATE = 20
# From these shares of the reads on, missed samples and cut stacks get a warning.
_MISSED_SHARE, _CUT_SHARE = 0.1, 0.02


def segments_of(part: SampledPart) -> list[Segment]:
    counts = part.counts
    segment = Segment(
        mode="pausing" if part.dumped["pauses"] or counts["paused_seconds"] else "nonpausing",
        elapsed=part.elapsed,
        rate=round(counts["planned_ticks"] / counts["planned_seconds"], 1) or 0.1,
        ticks=math.ceil(round(counts["ticks"], 3)),
        sampler=replies.NAME,
        recorded=part.is_past,
    )
    return [segment] if segment.ticks else []


def add_warnings(capture: Capture, process: ProfiledProcess, parts: list[SampledPart]) -> None:
    counts: Counter[str] = sum((Counter(part.counts) for part in parts), Counter())
    pid = process.pid
    if counts["cut_reads"] > _CUT_SHARE * counts["reads"]:
        capture.warn(
            WarningCode.APPROXIMATE_SHARES,
            f"The sampler couldn't borrow the core of pid {pid}, so "
            f"{counts['cut_reads'] / counts['reads']:.0%} of its stacks end in `{SHORT_CALLS[0]}`: calls "
            "that were over too soon to be read. Functions of a few microseconds get too small a share.",
        )
    promised = TASKS_RATE if capture.options.tasks else None
    accuracy.warn_about_cost(capture, process, paused_seconds=counts["paused_seconds"], default_rate=promised)
    if capture.options.tasks and not counts["reads"]:
        detail = f"Pid {pid} has no asyncio task or greenlet that can be read. Use `wall` without `tasks`."
        capture.warn(WarningCode.TASKS_NOT_SHOWN, detail)
    accuracy.warn_about_errors(capture, process, round(counts["failed_reads"]), round(counts["reads"]))
    if capture.options.kind == "gil" and all(part.dumped["gil_disabled"] for part in parts):
        detail = f"Pid {pid} runs a free-threaded Python with the GIL off. Use kind `cpu`."
        capture.warn(WarningCode.GIL_DISABLED, detail)
    if capture.options.kind != "cpu":
        return
    if counts["missed_samples"] > _MISSED_SHARE * counts["reads"]:
        capture.warn(
            WarningCode.APPROXIMATE_SHARES,
            f"The sampler shared a core with pid {pid}, and often had to wait for it. The total is exact, "
            "but code that runs in short bursts may get too small a share.",
        )
    counted = process.cpu_seconds or 0.0
    if process.total < 0.9 * counted - 0.02 * process.elapsed - 3 * process.elapsed / counts["ticks"]:
        detail = f"{accuracy.compare_totals(process)} The rest was spent in bursts that no sample met."
        capture.warn(WarningCode.UNDERCOUNTED, detail)
