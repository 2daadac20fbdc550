"""What the agent and a reader send each other, as JSON.

The agent sends a `ReaderJob`. The reader answers a dump or a probe with a `Dumped`, and a recording with a
`Dumped` and then `SampleReport`s, the last of which has an `end`. A failed job ends with a `ReaderFailure`.
Given a `FlightPlan` instead, the reader sends a `FlightReport` every second until the agent closes it.
"""

from typing import Any, Literal, TypedDict

from fleetprof.common.compat import NotRequired
from fleetprof.profile.meaning.event_loops import LoopType
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.tasks.snapshot import AwaitedResource, RequestFields, Snapshot

Activity = Literal["running", "gil", "lock", "other"]
End = Literal["done", "exited", "exec"]
# A stack's number, a count of consecutive samples, and the seconds that they stand for.
Run = tuple[int, int, float]
# One request: its name, seconds and samples. A long one has its main stacks' numbers and seconds.
Span = tuple[str, float, int, list[tuple[int, float]]]


class LabelFields(TypedDict, total=False):
    """The profile model's `StackLabels`."""

    wait: str
    peer: str
    host: str
    peer_pid: int
    program: str
    statement: str
    exception: str
    raised_at: Frame | None
    generation: int | None
    request: str
    view: str
    is_delegated: bool
    awaits_ranks: bool


class SamplingLimits(TypedDict):
    rate: int
    # The most of the target's time that sampling may take, by borrowing its cores or pausing it.
    delay_share: float
    # The most CPU that the reader may use.
    cores: float
    # Past `delay_share`, stop borrowing cores instead of lowering the rate.
    prefers_rate: bool


class ReaderJob(TypedDict):
    action: Literal["probe", "dump", "record"]
    pid: int
    start_ticks: int
    may_pause: bool
    locals: NotRequired[bool]
    # Read native stacks too. Where perf events are refused, `may_stop` allows a stop of a running thread.
    native: NotRequired[bool]
    may_stop: NotRequired[bool]
    # For a recording: sample tasks instead of threads.
    tasks: NotRequired[bool]
    kind: NotRequired[str]
    duration: NotRequired[float]
    limits: NotRequired[SamplingLimits]


class Update(TypedDict, total=False):
    """From the agent, during a recording."""

    cores: float
    stop: bool


class ReaderFailure(TypedDict):
    failure: Literal["exited", "unknown", "starting", "refused", "unreadable"]
    # A phrase that can follow "it".
    detail: str


class AwaitedLock(TypedDict):
    has_owner: bool
    # The owner's thread id. None if the owner is not a thread of this process.
    owner: int | None


class ThreadDump(TypedDict):
    thread_id: int
    name: str
    # Outermost first. None if the stack couldn't be read.
    frames: list[Frame] | None
    locals: list[dict[str, str]] | None
    fingerprint: int | None
    owns_gil: bool
    state: str
    activity: Activity | None
    wait_channel: str | None
    # Set if it waits for a `threading` lock.
    lock: NotRequired[AwaitedLock]
    labels: NotRequired[LabelFields]
    # The rest are as in the profile model's `Dump`.
    waited_seconds: NotRequired[float]
    may_have_waited_longer: NotRequired[bool]
    exception_message: NotRequired[str]
    has_failed: NotRequired[bool]
    request: NotRequired[RequestFields]
    group_call: NotRequired[dict[str, Any]]


class LoopReport(TypedDict):
    type: LoopType
    readings: int
    # Stacks and their readings: asleep in a callback, and running in a slow one.
    blocked: list[tuple[list[Frame], int]]
    slow: list[tuple[list[Frame], int]]
    # The longest that one such callback was seen to last.
    longest_seconds: float


class EventLoops(TypedDict):
    # By thread id.
    loops: list[tuple[int, LoopReport]]
    # None if the process has exited.
    tasks: Snapshot | None


class NativeReport(TypedDict):
    stacks: int
    # Those of them that lack their native frames.
    missed: int
    stops: int
    # Why libraries' tables, or perf events, can't be used. Each is empty, or can follow "because".
    no_tables: str
    no_events: str


class Dumped(TypedDict):
    python: str
    gil_disabled: bool
    thread_count: int
    threads: list[ThreadDump]
    # Whether this job stops the threads that are on a core, and for how long it has.
    pauses: bool
    paused_seconds: float
    # For a recording: what its threads wait for. Those of a dump come with its tasks.
    resources: NotRequired[list[AwaitedResource]]
    native: NotRequired[NativeReport]
    # Its rank, the job's size, and whether it has subgroups.
    rank: NotRequired[tuple[int, int, bool]]
    event_loops: NotRequired[EventLoops]


class ThreadSamples(TypedDict):
    thread_id: int
    name: str
    # In time order: every tick, and the ticks at which it was on a core. A kind fills only one of them.
    runs: list[Run]
    cpu_runs: list[Run]
    has_exited: bool
    cpu_seconds: float
    run_queue_seconds: float
    # At the last reading.
    activity: Activity | None
    readings: dict[Activity, int]
    # Where its `runs` end, if that is before the message's end.
    seen_until: NotRequired[float]
    # The CPU time between the first and the last sample of one garbage collection.
    longest_collection_seconds: NotRequired[float]


class Counts(TypedDict):
    ticks: int
    # The ticks that the budgets allowed, in so many seconds.
    planned_ticks: float
    planned_seconds: float
    # For tasks: the seconds that the ticks stand for.
    sampled_seconds: float
    reads: int
    failed_reads: int
    # Reads of a running thread that lost frames to `<short calls>`.
    cut_reads: int
    # Samples for which the reader got the thread's core only once the thread slept.
    missed_samples: int
    paused_seconds: float


class SampleReport(TypedDict):
    """What happened between two moments on the monotonic clock. Its counts are of that time alone."""

    since: float
    until: float
    # New since the last message. Both are numbered in order, since the last `restarts`.
    frames: list[Frame]
    stacks: list[list[int]]
    # For those of `stacks` that have any, by position in that list.
    labels: NotRequired[list[tuple[int, LabelFields]]]
    # Statements that were seen again, each with the outermost frame that had moved on, and how often.
    repeats: NotRequired[list[tuple[str, Frame, int]]]
    # Requests that have ended.
    spans: NotRequired[list[Span]]
    native: NotRequired[NativeReport]
    # For a CPU capture without native stacks: the CPU seconds that the kernel's timer found in each library.
    libraries: NotRequired[dict[str, float]]
    threads: list[ThreadSamples]
    counts: Counts
    cpu_seconds: float
    # At `until`. 0 if it can't be read.
    rss_bytes: int
    end: End | None
    # For a capture: the cores that the wanted rate would take.
    demand: NotRequired[float]
    # With a capture's last message, and with each of the flight recorder's that has a loop.
    event_loops: NotRequired[EventLoops]
    # The numbers of frames and stacks start again from 0.
    restarts: NotRequired[bool]
    # Flight recorder only, once: the seconds of silence after which its gunicorn master aborts it.
    worker_timeout: NotRequired[float | None]
    # Flight recorder only, with `end`: the last tick at which the process still had its memory.
    seen_at: NotRequired[float]


class FlightPlan(TypedDict):
    """The job that makes a reader the flight recorder. The agent sends it again whenever it changes."""

    action: Literal["follow"]
    # Each process's serial number, pid, start time and rate. To try one again, it gets a new number.
    processes: list[tuple[int, int, int, int]]
    limits: SamplingLimits
    max_codes: int
    # The serial numbers of those whose native stacks are wanted.
    native: list[int]


class FlightRequest(TypedDict):
    # Serial numbers of processes to report on at once.
    report: list[int]


class FlightEntry(TypedDict):
    serial: int
    # The first entry of a process has one of these two.
    probe: NotRequired[Dumped]
    failure: NotRequired[ReaderFailure]
    message: NotRequired[SampleReport]


class FlightReport(TypedDict):
    """Sent about once a second, and on request. Processes that haven't run are mostly left out."""

    entries: list[FlightEntry]
    # Ticks a second, lately: the reader's own, and by serial number for the processes that got fewer.
    rate: float
    # The flag is set if the rate was lowered to delay the process less, and not for lack of budget.
    lower_rates: list[tuple[int, float, bool]]
