"""Narrows a profile to a stretch of its timeline."""

from dataclasses import replace
from datetime import timedelta

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.profile.model import Profile, ProfiledProcess, Thread, Timeline
from fleetprof.profile.samples import add_up
from fleetprof.profile.timeline import SharedTimeline, runs_between, timed_runs

# The fields that hold for any stretch. The others describe the whole capture or one moment, and are dropped.
_TIMELESS = ("node_id", "pid", "command", "python", "labels", "parent_pid", "forked", "variance_inflation")


def stretch_of(profile: Profile, start: float, end: float) -> Profile:
    """Times are seconds from the timeline's start. They move to the nearest edges of its slices."""
    if not (grid := SharedTimeline.of(profile)):
        detail = f"`between` needs the time of each sample, but {_why_untimed(profile)}."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Leave it out to see the whole result.")
    step = grid.slice_seconds
    if start >= (length := grid.count * step):
        detail = f"`between` starts at {start:g} s, but this result lasts only {length:.1f} s."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Count the time from the result's start.")
    first = min(round(start / step), grid.count - 1)
    last = max(round(min(end, length) / step), first + 1)
    if last - first == grid.count:
        return profile
    parts = [part for each in profile.processes if (part := _part(each, grid, first, last))]
    began, ended = (grid.started_at + timedelta(seconds=index * step) for index in (first, last))
    when = f"{began:%H:%M:%S} to {ended:%H:%M:%S} UTC"
    if not parts:
        detail = f"Nothing was sampled from {when}."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Choose another time.")
    detail = f"Only {when} is shown: seconds {first * step:.1f} to {last * step:.1f} of {length:.1f}. "
    detail += "Findings that need the whole capture are left out."
    warnings = [Notice(code=WarningCode.NARROWED, detail=detail), *profile.warnings]
    elapsed = max(part.elapsed for part in parts)
    return replace(profile, processes=parts, started_at=began, elapsed=elapsed, warnings=warnings)


def _why_untimed(profile: Profile) -> str:
    if profile.kind not in SAMPLED_KINDS or profile.tasks:
        return "only cpu, wall and gil profiles of threads have a timeline"
    if any(each.sampler == "py-spy" for process in profile.processes for each in process.segments):
        return "py-spy took this profile, and doesn't report it"
    if all(process.timeline and len(process.timeline.cores) == 1 for process in profile.processes):
        return "this result has only one slice of time"
    advice = ". A member's own result may have it" if profile.processes[1:] else ""
    return f"the order of the samples was not kept, as in a very large profile or batch{advice}"


def _part(process: ProfiledProcess, grid: SharedTimeline, first: int, last: int) -> ProfiledProcess | None:
    """None if the process wasn't sampled then."""
    timeline, step = process.timeline, grid.slice_seconds
    assert timeline
    cores, sizes = (grid.readings(timeline, each) for each in (timeline.cores, timeline.rss_bytes))
    read = [each for each in cores[first:last] if each is not None]
    has_exit = process.exit and all(each is None for each in cores[last:])
    threads = []
    for thread in process.threads:
        counts = grid.counts(timeline, thread.samples_by_slice)
        runs = runs_between(timed_runs(thread) or [], sum(counts[:first]), sum(counts[:last]))
        part = Thread(thread_id=thread.thread_id, name=thread.name, samples_by_slice=counts[first:last])
        part.runs, part.ordered_runs = (runs, None) if thread.ordered_runs is None else (add_up(runs), runs)
        threads.append(part)
    if not (read or any(thread.runs for thread in threads)):
        return None
    share = max(len(read), 1) / max(sum(each is not None for each in cores), 1)
    return ProfiledProcess(
        **{name: getattr(process, name) for name in _TIMELESS},
        threads=threads,
        segments=[
            replace(each, elapsed=each.elapsed * share, ticks=round(each.ticks * share))
            for each in process.segments
        ],
        cpu_seconds=round(sum(read) * step, 3) if read else None,
        exit=process.exit if has_exit else None,
        timeline=Timeline(
            started_at=grid.started_at + timedelta(seconds=first * step),
            slice_seconds=step,
            cores=cores[first:last],
            rss_bytes=[None if size is None else int(size) for size in sizes[first:last]],
        ),
    )
