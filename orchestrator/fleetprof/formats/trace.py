"""Chrome's trace JSON, which Perfetto opens: a lane for each process and thread, all on one clock."""

from collections.abc import Iterator
from itertools import accumulate, chain

from fleetprof.common.sequences import common_length
from fleetprof.formats.report import Report
from fleetprof.formats.shared.json_bytes import json_bytes
from fleetprof.formats.shared.wording import thread_name
from fleetprof.profile.fleet.members import member_name, rank_of
from fleetprof.profile.model import Profile, ProfiledProcess, Thread

# A stack, and when it begins and ends, in seconds.
_Stay = tuple[int, float, float]
_Event = dict[str, object]
# Past this share of a capture, a thread has been there throughout.
_WHOLE_SHARE = 0.98


def render(report: Report) -> bytes:
    profile, events = report.profile, list[_Event]()
    starts = [each.timeline.started_at for each in profile.processes if each.timeline]
    origin = min(starts, default=profile.started_at)
    processes = sorted(profile.processes_and_pool(), key=lambda each: rank_of(each.labels) or 0)
    # The pids of different nodes can be equal, so lanes have numbers of their own.
    for pid, process in enumerate(processes, 1):
        name = member_name(process, with_pid=True) if process.pid else "other processes"
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        began = (process.timeline.started_at - origin).total_seconds() if process.timeline and origin else 0.0
        for thread in (each for each in process.threads if each.runs):
            lane: _Event = {"pid": pid, "tid": len(events)}
            name = thread_name(thread.name, thread.thread_id)
            is_ordered = not profile.tasks and (thread.ordered_runs is not None or not report.merged)
            name += "" if is_ordered else " (totals, not in order)"
            events.append({"ph": "M", "name": "thread_name", "args": {"name": name}} | lane)
            events += (event | lane for event in _calls(profile, _stays(profile, process, thread), began))
    about = {"title": report.title, "started_at": origin and origin.isoformat()}
    return json_bytes({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about})


def _stays(profile: Profile, process: ProfiledProcess, thread: Thread) -> Iterator[_Stay]:
    """A sample's time is known to within a slice of the timeline. They follow each other from its start."""
    runs, counts = thread.ordered_runs or thread.runs, thread.samples_by_slice
    is_whole = profile.kind == "wall" and sum(run.weight for run in runs) > _WHOLE_SHARE * process.elapsed
    length = process.timeline.slice_seconds if process.timeline and not is_whole else 0.0
    firsts = iter(enumerate(accumulate(counts, initial=0)))
    now, done, index, next_first = 0.0, 0, 0, 0
    for stack, samples, weight in runs:
        left = samples
        while left:
            while done >= next_first and (found := next(firsts, None)):
                index, next_first = found[0] - 1, found[1]
            taken = min(left, next_first - done) if next_first > done else left
            start = max(now, index * length)
            now, done, left = start + weight * taken / samples, done + taken, left - taken
            yield stack, start, now


def _calls(profile: Profile, stays: Iterator[_Stay], began: float) -> Iterator[_Event]:
    """A call lasts for as long as the samples in a row have it. Its caller's event comes first."""
    functions = [frame[:2] for frame in profile.frames]
    calls: list[tuple[int, int, int, tuple[str, str]]] = []
    open_calls: list[tuple[str, str]] = []
    opened_at: list[int] = []
    last = 0
    for stack, start, end in chain(stays, [(-1, 0.0, 0.0)]):
        now = [functions[index] for index in profile.stacks[stack]] if stack >= 0 else []
        since = round(1e6 * (began + start))
        kept = common_length(open_calls, now) if since == last else 0
        calls += ((opened_at[at], at, last, open_calls[at]) for at in range(kept, len(open_calls)))
        open_calls, opened_at[kept:], last = now, [since] * (len(now) - kept), round(1e6 * (began + end))
    for since, _, until, (function, file) in sorted(calls):
        yield {"ph": "X", "name": function, "ts": since, "dur": until - since, "args": {"file": file}}
