"""How a process was sampled by our reader, and the warnings about its accuracy."""

from collections import Counter
from functools import partial

from fleetprof.common.text import format_value
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Process, Segment
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.samplers import accuracy
from fleetprof_workers.agent.samplers.builtin import replies
from fleetprof_workers.agent.samplers.builtin.recorded import Recorded

# A tick reads every task, so it costs far more than one of threads.
TASKS_RATE = 20
# Of the samples that were taken on the reader's own core, and of the ticks that came late.
_APPROXIMATE_SHARE = 0.1
_TORN_SHARE = 0.05


def segments_of(part: Recorded) -> list[Segment]:
    counts = part.counts
    rate = round(counts["planned_ticks"] / counts["planned_seconds"], 1) or 0.1
    ticks, unpaused_ticks = round(counts["ticks"]), round(counts["nonpausing_ticks"])
    unpaused_seconds = part.elapsed if unpaused_ticks == ticks else counts["nonpausing_seconds"]
    segment = partial(Segment, rate=rate, sampler=replies.NAME, recorded=part.is_past)
    segments = [
        segment(mode="pausing", elapsed=part.elapsed - unpaused_seconds, ticks=ticks - unpaused_ticks),
        segment(mode="nonpausing", elapsed=unpaused_seconds, ticks=unpaused_ticks),
    ]
    return [segment for segment in segments if segment.ticks]


def add_warnings(capture: Capture, process: Process, parts: list[Recorded]) -> None:
    counts: Counter[str] = sum((Counter(part.counts) for part in parts), Counter())
    pid = process.pid
    # A recording often spans a short capture, during which it couldn't pause.
    if any(part.counts["torn_reads"] > part.is_past * _TORN_SHARE * part.counts["reads"] for part in parts):
        accuracy.warn_torn(capture, process)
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
    shares_core = counts["shared_core_samples"] > _APPROXIMATE_SHARE * counts["reads"]
    if shares_core and counts["late_ticks"] > _APPROXIMATE_SHARE * counts["ticks"]:
        capture.warn(
            WarningCode.APPROXIMATE_SHARES,
            f"The sampler shared a core with pid {pid}, and often had to wait for it. The total is exact, "
            "but code that runs in short bursts may get too small a share.",
        )
    counted = process.cpu_seconds or 0.0
    if process.total < 0.9 * counted - 0.02 * process.elapsed - 3 * process.elapsed / counts["ticks"]:
        capture.warn(
            WarningCode.UNDERCOUNTED,
            f"The samples of pid {pid} add up to {format_value(process.total, 'seconds')}, and the kernel "
            f"counted {format_value(counted, 'seconds')} of CPU time. The rest was spent in bursts that no "
            "sample met.",
        )
