"""An unbroken stretch of a process's samples, added up from a reader's messages."""

from collections import Counter, defaultdict
from typing import NamedTuple

from fleetprof.profile.samples import StackFrame, StackLabels
from fleetprof.profile.timeline import MAX_SLICES
from fleetprof_workers.probe.capture.folding import Stack
from fleetprof_workers.probe.capture.sample_store import Runs, SampleStore
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    Dumped,
    EventLoops,
    LabelFields,
    NativeReport,
    SampleReport,
    ThreadSamples,
)
from fleetprof_workers.probe.samplers.builtin.replies import labels_of
from fleetprof_workers.probe.samplers.builtin.request_times import RequestTally

# Hours of the past have thousands, each with a count for every thread.
_MAX_INTERVALS = 4 * MAX_SLICES


class Interval(NamedTuple):
    """One message's part in the timeline. Times are on the monotonic clock."""

    since: float
    until: float
    cpu_seconds: float
    rss_bytes: int
    # Each thread's number of samples, by its id.
    threads: dict[int, int]


class SampledPart:
    def __init__(self, dumped: Dumped, kind: str, store: SampleStore, *, is_past: bool = False) -> None:
        self.dumped, self._is_cpu = dumped, kind == "cpu"
        # It comes from the flight recorder.
        self.is_past = is_past
        self.store = store
        # By their numbers in the reader's present numbering.
        self._frames: list[StackFrame] = []
        self._stacks: list[Stack] = []
        self._labels: dict[int, LabelFields] = {}
        self._models: dict[int, StackLabels] = {}
        # Each thread's last message, with its counts over the whole stretch.
        self.threads: dict[int, ThreadSamples] = {}
        self.runs: dict[int, Runs] = defaultdict(self.store.new_runs)
        self.last_stacks: dict[int, tuple[Stack, LabelFields]] = {}
        # By thread, the end of the last message in which it ran.
        self.ran_until: dict[int, float] = {}
        self.repeats: Counter[tuple[str, StackFrame]] = Counter()
        self.requests = RequestTally()
        self.counts: dict[str, float] = defaultdict(float)
        self.intervals: list[Interval] = []
        self.event_loops: list[EventLoops] = []
        self.native: list[NativeReport] = []
        self.libraries: Counter[str] = Counter()

    def add_stacks(self, message: SampleReport) -> None:
        """Call it for every message, also for one whose samples are not wanted."""
        if message.get("restarts"):
            self._frames, self._stacks, self._labels, self._models = [], [], {}, {}
        for position, labels in message.get("labels", ()):
            number = len(self._stacks) + position
            self._labels[number], self._models[number] = labels, labels_of(labels)
        self._frames += (self.store.shared(StackFrame(*frame)) for frame in message["frames"])
        self._stacks += (tuple(map(self._frames.__getitem__, stack)) for stack in message["stacks"])

    def add_samples(self, message: SampleReport) -> None:
        for name, count in message["counts"].items():
            self.counts[name] += count  # type: ignore[operator]
        ran = {thread["thread_id"] for thread in message["threads"] if thread["cpu_seconds"]}
        samples = {each["thread_id"]: self._add_thread(each, message["since"]) for each in message["threads"]}
        for thread in message["threads"]:
            if thread["thread_id"] in ran or thread["thread_id"] not in self.ran_until:
                self.ran_until[thread["thread_id"]] = message["until"]
        for statement, frame, count in message.get("repeats", ()):
            self.repeats[statement, StackFrame(*frame)] += count
        for name, seconds, count, numbers in message.get("spans", ()):
            stacks = [(self._stacks[number], self._models.get(number), time) for number, time in numbers]
            self.requests.add(name, seconds, count, stacks)
        self.intervals.append(
            Interval(
                message["since"], message["until"], message["cpu_seconds"], message["rss_bytes"], samples
            )
        )
        if len(self.intervals) > _MAX_INTERVALS:
            self._join_intervals()
        self.native += [message["native"]] if "native" in message else []
        self.libraries.update(message.get("libraries", {}))
        if "event_loops" in message:
            self.event_loops.append(message["event_loops"])

    def _join_intervals(self) -> None:
        """Joins short neighbours. The last interval stays: it tells which threads lived to the end."""
        longest, joined = 4 * self.elapsed / _MAX_INTERVALS, self.intervals[:1]
        for interval in self.intervals[1:-1]:
            last = joined[-1]
            if interval.until - last.since > longest:
                joined.append(interval)
                continue
            joined[-1] = Interval(
                last.since,
                interval.until,
                last.cpu_seconds + interval.cpu_seconds,
                max(last.rss_bytes, interval.rss_bytes),
                Counter(last.threads) + Counter(interval.threads),
            )
        self.intervals[:-1] = joined

    def _add_thread(self, thread: ThreadSamples, at: float) -> int:
        """Returns the number of its new samples."""
        thread_id = thread["thread_id"]
        if earlier := self.threads.get(thread_id):
            thread["cpu_seconds"] += earlier["cpu_seconds"]
            thread["run_queue_seconds"] += earlier["run_queue_seconds"]
            thread["readings"] = dict(Counter(earlier["readings"]) + Counter(thread["readings"]))
            if longest := max(each.get("longest_collection_seconds", 0.0) for each in (earlier, thread)):
                thread["longest_collection_seconds"] = longest
        self.threads[thread_id] = thread
        if thread["runs"]:
            last = thread["runs"][-1][0]
            self.last_stacks[thread_id] = self._stacks[last], self._labels.get(last, LabelFields())
        new = thread["cpu_runs"] if self._is_cpu else thread["runs"]
        runs = ((self._stacks[number], count, seconds) for number, count, seconds in new)
        self.store.add(self.runs[thread_id], runs, at, (self._models.get(run[0]) for run in new))
        return sum(samples for _, samples, _ in new)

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
