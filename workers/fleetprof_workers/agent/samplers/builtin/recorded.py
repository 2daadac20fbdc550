"""An unbroken stretch of a process's samples, added up from a reader's messages."""

from collections import Counter, defaultdict
from typing import NamedTuple

from fleetprof.profile.model import Frame, SampleRun
from fleetprof_workers.agent.samplers.builtin.reader.messages import (
    Dumped,
    EventLoops,
    Progress,
    ThreadProgress,
)


class Interval(NamedTuple):
    """One message's part in the timeline. Times are on the monotonic clock."""

    since: float
    until: float
    cpu_seconds: float
    rss_bytes: int
    # Each thread's number of samples, by its id.
    threads: dict[int, int]


class Recorded:
    def __init__(self, dumped: Dumped, kind: str, *, is_past: bool = False) -> None:
        self.dumped, self._is_cpu = dumped, kind == "cpu"
        # It comes from the flight recorder.
        self.is_past = is_past
        self.frames: list[Frame] = []
        self.stacks: list[list[int]] = []
        # Where the reader's present numbering starts in those two lists.
        self._first_frame = self._first_stack = 0
        # Each thread's last message, with its counts over the whole stretch.
        self.threads: dict[int, ThreadProgress] = {}
        self.runs: dict[int, list[SampleRun]] = defaultdict(list)
        self.last_stacks: dict[int, int] = {}
        self.counts: dict[str, float] = defaultdict(float)
        self.intervals: list[Interval] = []
        self.event_loops: list[EventLoops] = []

    def add_stacks(self, progress: Progress) -> None:
        """Call it for every message, also for one whose samples are not wanted."""
        if progress.get("restarts"):
            self._first_frame, self._first_stack = len(self.frames), len(self.stacks)
        self.frames += map(Frame._make, progress["frames"])
        self.stacks += ([self._first_frame + index for index in stack] for stack in progress["stacks"])

    def add_samples(self, progress: Progress) -> None:
        for name, count in progress["counts"].items():
            self.counts[name] += count  # type: ignore[operator]
        samples = {thread["thread_id"]: self._add_thread(thread) for thread in progress["threads"]}
        self.intervals.append(
            Interval(
                progress["since"], progress["until"], progress["cpu_seconds"], progress["rss_bytes"], samples
            )
        )
        if "event_loops" in progress:
            self.event_loops.append(progress["event_loops"])

    def _add_thread(self, thread: ThreadProgress) -> int:
        """Returns the number of its new samples."""
        thread_id = thread["thread_id"]
        if earlier := self.threads.get(thread_id):
            thread["cpu_seconds"] += earlier["cpu_seconds"]
            thread["run_queue_seconds"] += earlier["run_queue_seconds"]
            thread["readings"] = dict(Counter(earlier["readings"]) + Counter(thread["readings"]))
        self.threads[thread_id] = thread
        if thread["runs"]:
            self.last_stacks[thread_id] = self._first_stack + thread["runs"][-1][0]
        runs, new = self.runs[thread_id], thread["cpu_runs"] if self._is_cpu else thread["runs"]
        for number, samples, seconds in new:
            stack = self._first_stack + number
            before = runs.pop() if runs and runs[-1].stack == stack else SampleRun(stack, 0, 0.0)
            runs.append(SampleRun(stack, before.samples + samples, before.weight + seconds))
        return sum(samples for _, samples, _ in new)

    def frames_of(self, stack: int) -> list[Frame]:
        return [self.frames[index] for index in self.stacks[stack]]

    @property
    def since(self) -> float:
        return self.intervals[0].since

    @property
    def until(self) -> float:
        return self.intervals[-1].until

    @property
    def elapsed(self) -> float:
        return self.until - self.since

    @property
    def cpu_seconds(self) -> float:
        """The process's own count has its exited threads too, but can't be read once it has exited."""
        of_threads = sum(thread["cpu_seconds"] for thread in self.threads.values())
        return max(sum(interval.cpu_seconds for interval in self.intervals), of_threads)
