"""Spreads a process's samples and readings over slices of equal length, for the viewer's timeline."""

import math
import time
from collections import defaultdict
from datetime import datetime

from fleetprof.common.compat import UTC
from fleetprof.profile.model import ProfiledProcess, Timeline
from fleetprof.profile.timeline import MAX_SLICES, spread, whole_counts
from fleetprof_workers.probe.samplers.builtin.parts import Interval

# A reader reports once a second, so shorter slices would show nothing more.
_MIN_SLICE_SECONDS = 1.0


def wall_time(monotonic: float) -> datetime:
    return datetime.fromtimestamp(time.time() - (time.monotonic() - monotonic), UTC)


def add_timeline(process: ProfiledProcess, intervals: list[Interval], block_seconds: float) -> None:
    """Within a block of that length the samples have no order, so a slice must be longer."""
    began = intervals[0].since
    span = intervals[-1].until - began
    count = min(max(round(span / max(_MIN_SLICE_SECONDS, 2 * block_seconds)), 1), MAX_SLICES)
    step = span / count or _MIN_SLICE_SECONDS
    cpu_seconds, covered, rss = [0.0] * count, [0.0] * count, [0] * count
    samples: dict[int, list[float]] = defaultdict(lambda: [0.0] * count)
    for interval in intervals:
        shares = spread((interval.since - began) / step, (interval.until - began) / step, count)
        for index, share in shares:
            cpu_seconds[index] += share * interval.cpu_seconds
            covered[index] += share * (interval.until - interval.since)
            # RSS is read at an interval's end, and says little of a slice that the interval only touches.
            if share > 0.5 or math.isclose(share * (interval.until - interval.since), step) or not rss[index]:
                rss[index] = max(rss[index], interval.rss_bytes)
            for thread_id, number in interval.threads.items():
                samples[thread_id][index] += share * number
    process.timeline = Timeline(
        started_at=wall_time(began),
        slice_seconds=step,
        cores=[
            round(used / time, 3) if time else None for used, time in zip(cpu_seconds, covered, strict=True)
        ],
        rss_bytes=[size or None for size in rss],
    )
    for thread in process.threads:
        if thread.runs:
            thread.samples_by_slice = whole_counts(samples[thread.thread_id])
