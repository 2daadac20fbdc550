"""The warnings about a recording that both samplers give. Each reads the process's segments."""

from fleetprof.common.text import format_value
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.budget import PAUSE_SHARE
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.wording import worded


def warn_about_cost(
    capture: Capture, process: ProfiledProcess, *, paused_seconds: float, default_rate: int | None = None
) -> None:
    """With `default_rate`, a lower rate is reported even if the request gave none."""
    pid, asked, elapsed = process.pid, capture.options.rate or default_rate, process.elapsed or 1e-9
    ticks = process.ticks
    planned = sum((segment.rate or 0) * segment.elapsed for segment in process.segments)
    rates = [segment.rate or 0 for segment in process.segments if not segment.recorded]
    if asked and (lowest := min(rates, default=asked)) < 0.98 * asked:
        limits = "this node's limits" + worded(" (--max-rate, --max-pause, --cpu-budget)")
        limits = limits if capture.options.rate else "the sampler's CPU budget"
        capture.warn(
            WarningCode.RATE_CAPPED,
            f"Pid {pid} was sampled at {round(lowest, 0 if lowest >= 10 else 1):g} Hz, not {asked} Hz, "
            f"to stay within {limits}.",
        )
    # py-spy's ticks come at random times, so their count varies by its square root even when it keeps up.
    if ticks < min(0.8 * planned, planned - 4 * planned**0.5):
        capture.warn(
            WarningCode.SAMPLING_LAG,
            f"Sampling of pid {pid} fell behind: {ticks / elapsed:.0f} Hz of the {planned / elapsed:.0f} Hz "
            "planned. Weights follow the time that really passed, but busy moments may be under-sampled.",
        )
    if (paused := paused_seconds / elapsed) > 2 * PAUSE_SHARE:
        capture.warn(
            WarningCode.TARGET_SLOWED,
            f"Sampling paused pid {pid} for about {min(paused, 1):.0%} of the time. "
            "A lower `rate` pauses it less. By default, a process is never paused.",
        )


def compare_totals(process: ProfiledProcess) -> str:
    """A sentence for a CPU profile whose samples don't match the kernel's count."""
    return (
        f"The samples of pid {process.pid} add up to {format_value(process.total, 'seconds')}, and the "
        f"kernel counted {format_value(process.cpu_seconds or 0.0, 'seconds')} of CPU time."
    )


def warn_about_errors(capture: Capture, process: ProfiledProcess, failed: int, reads: int) -> None:
    process.failed_reads = failed
    if failed > max(2, 0.1 * reads):
        capture.warn(
            WarningCode.SAMPLING_ERRORS,
            f"{failed} of {reads} reads of pid {process.pid} failed, so the profile may miss some work.",
        )
