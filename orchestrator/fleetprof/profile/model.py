"""The one profile model. Exports, merges, diffs and findings are pure functions of it.

This is stored data: a field may be added with a default, but none may be renamed, removed or change meaning.
The probe builds it without pydantic, which reads a field's `metadata` when result.py checks or stores it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from fleetprof.common.errors import Notice
from fleetprof.common.source_paths import is_application
from fleetprof.model.kinds import Kind, Unit
from fleetprof.model.steps import Steps
from fleetprof.profile.census import Census
from fleetprof.profile.process_exit import Exit
from fleetprof.profile.samples import (
    GARBAGE_COLLECTION,
    NO_LABELS,
    SampleRun,
    StackFrame,
    StackLabels,
    add_up,
)
from fleetprof.profile.training import GroupCall, Membership

Mode = Literal["pausing", "nonpausing", "tracing"]
Activity = Literal["running", "gil", "lock", "other"]


@dataclass(kw_only=True)
class OpenRequest:
    """The request of a dumped thread or task."""

    name: str
    view: str = ""
    # The same for all that work on one request. 0 if that is unknown.
    identity: int = 0
    # A task that waits for this one has the request too.
    is_delegated: bool = False
    # A lower bound.
    age_seconds: float | None = None
    trace_id: str = ""
    # Only with `locals`.
    real_path: str = ""


@dataclass(kw_only=True)
class LongRequest:
    seconds: float
    samples: int
    # Its main stacks, each up to the application's last call, with their seconds.
    stacks: list[tuple[int, float]]


@dataclass(kw_only=True)
class RequestTimes:
    """The single requests of one name that were seen in a wall profile."""

    name: str
    # How many took each number of milliseconds, rounded to two digits.
    counts: dict[int, int]
    longest: list[LongRequest]


@dataclass(kw_only=True)
class Dump:
    """A thread at one moment. A `stacks` capture has only this, and a sampled capture begins with one."""

    stack: int
    active: bool
    owns_gil: bool
    state: str | None = None
    wait_channel: str | None = None
    activity: Activity | None = None
    # One mapping for each frame of the stack, outermost first.
    locals: list[dict[str, str]] | None = None
    # For at least so long it had been in its wait, and whether the wait may have begun earlier still.
    waited_seconds: float = 0.0
    may_have_waited_longer: bool = True
    # The exception in its stack's labels ended the program, and is not being handled.
    has_failed: bool = False
    # Only with `locals`.
    exception_message: str = ""
    request: OpenRequest | None = None
    group_call: GroupCall | None = None
    # Not stored. It differs between two dumps at the same lines if they are of other calls or other values.
    fingerprint: int | None = field(default=None, metadata={"exclude": True})


@dataclass(kw_only=True)
class LoopUse:
    """Readings of a thread that runs an event loop."""

    type: Literal["asyncio", "gevent"]
    readings: int
    # Stacks and their readings: asleep in a callback, and running in one that has used 0.1 s of CPU.
    blocked: list[tuple[int, int]] = field(default_factory=list)
    slow: list[tuple[int, int]] = field(default_factory=list)
    # The longest that one such callback was seen to last.
    longest_seconds: float = 0.0


@dataclass(kw_only=True)
class TaskWait:
    """Tasks of one stack that wait for the same thing outside the process."""

    labels: StackLabels
    count: int
    # The oldest of them has waited at least so long.
    waited_seconds: float = 0.0


@dataclass(kw_only=True)
class TaskStack:
    """The suspended asyncio tasks or greenlets of a process that have one stack."""

    type: Literal["asyncio", "greenlet"]
    stack: int
    count: int
    names: list[str] = field(default_factory=list)
    # Of the first task, with one mapping for each frame.
    locals: list[dict[str, str]] | None = None
    # An index into the process's `tasks`, and how many of those tasks these wait for.
    awaits: list[tuple[int, int]] = field(default_factory=list)
    # For the lock that most of them wait for: its type, its waiters with any stack, and its known holders.
    lock: str = ""
    lock_waiters: int = 0
    holders: list[tuple[int, int]] = field(default_factory=list)
    # How many of them are in a cycle of waits.
    deadlocked: int = 0
    # How many of them were still in the same wait when read again. None if they weren't read again.
    stayed: int | None = None
    # The commonest first. Of a large group, only some tasks are counted.
    waits: list[TaskWait] = field(default_factory=list)
    requests: list[OpenRequest] = field(default_factory=list)
    # Whether each of several dumps had these same tasks in the same waits, by a hash that isn't stored.
    unmoved: bool | None = None
    fingerprint: int = field(default=0, metadata={"exclude": True})


@dataclass(kw_only=True)
class Resource:
    """Something that threads or tasks wait for, as read from the process's memory."""

    # A `pool` has connections, and an `executor` has threads. An `import` is one module's import lock.
    type: Literal["semaphore", "pool", "executor", "future", "import"]
    # Its class, or the module that is being imported.
    name: str = ""
    # Its permits, connections or threads in all.
    size: int | None = None
    # An executor's jobs that no thread has taken yet.
    queued: int = 0
    # Thread ids.
    waiting_threads: list[int] = field(default_factory=list)
    holding_threads: list[int] = field(default_factory=list)
    # An index into the process's `tasks`, and how many of those tasks.
    waiting_tasks: list[tuple[int, int]] = field(default_factory=list)
    holding_tasks: list[tuple[int, int]] = field(default_factory=list)


@dataclass(kw_only=True)
class ThreadMovement:
    """What a thread did while its process was watched, by the kernel's counts."""

    cpu_seconds: float
    # Its voluntary context switches: how often it woke and went to sleep again.
    wakeups: int
    # Its stack in each dump before the last.
    earlier_stacks: list[int] = field(default_factory=list)
    locals_changed: bool = False
    # Its frames were at the same lines in each dump, but were other calls, or had other variables.
    # None if that wasn't read, as with one dump or with py-spy.
    frames_changed: bool | None = None
    # Its wake-ups came from the timer of a wait inside one library call.
    polls: bool = False


@dataclass(kw_only=True)
class LockWait:
    """What is known of the lock that a thread waits for."""

    # The id of the thread that holds it.
    holder: int | None = None
    # The owner was read from the lock, or from its holder's frames, and not guessed from the source.
    # If there is no holder, the owner is then not a thread of this process.
    owner_was_read: bool = False
    # The waiting thread is inside a `with` block of another lock.
    holds_another: bool = False


@dataclass(kw_only=True)
class FullPipe:
    """A child that stayed blocked while writing to a pipe that its parent should read."""

    pid: int
    command: str
    descriptor: int


@dataclass(kw_only=True)
class Thread:
    thread_id: int
    name: str = ""
    # In time order, except in memory profiles, merged ones, and as the warning `order_lost` says.
    runs: list[SampleRun] = field(default_factory=list)
    dump: Dump | None = None
    cpu_seconds: float | None = None
    # How many of the kernel's readings found the thread in each activity.
    readings: dict[Activity, int] = field(default_factory=dict)
    # How many of its samples fall in each slice of the process's timeline.
    samples_by_slice: list[int] = field(default_factory=list)
    # Merged profiles only, while they are small: the runs as they were, in time order.
    ordered_runs: list[SampleRun] | None = None
    # The frame at which the thread waited, if that frame's source line takes a lock.
    lock_frame: int | None = None
    loop: LoopUse | None = None
    lock: LockWait | None = None
    # Set for a thread that waits for that child.
    full_pipe: FullPipe | None = None
    progress: ThreadMovement | None = None
    # One garbage collection was seen to use so much CPU time.
    longest_collection_seconds: float = 0.0


@dataclass(kw_only=True)
class RepeatedStatement:
    """A statement that was seen in so many different rounds of a `for` loop."""

    statement: str
    loop: StackFrame
    rounds: int


@dataclass(kw_only=True)
class Segment:
    """A part of a capture with one mode and one rate. A tick is one reading of every thread."""

    mode: Mode
    elapsed: float
    rate: float | None = None
    ticks: int = 0
    # Unused when tracing. Results from before our own sampler lack it.
    sampler: str = "py-spy"
    # The flight recorder took it, before the request.
    recorded: bool = False


@dataclass(kw_only=True)
class Timeline:
    """A process's readings in slices of equal length. None is a slice without a reading."""

    started_at: datetime
    slice_seconds: float
    cores: list[float | None]
    rss_bytes: list[int | None]


@dataclass(kw_only=True)
class UnprofiledChild:
    """A descendant that was not profiled. It may have ended during the capture."""

    pid: int
    # Empty if the operator's policy excludes it.
    command: str
    cpu_seconds: float
    python: bool = True
    # In a dump, the main thread's stack of a data loader for which the process may be waiting.
    stack: int | None = None


@dataclass(kw_only=True)
class Sketch:
    """A subset of a process's samples. A large merge keeps it when it moves the samples to its pool."""

    samples: int
    total: float
    # Evenly spaced through the samples, so each represents the same weight. Empty in a narrowed profile.
    stacks: list[int] = field(default_factory=list)


@dataclass(kw_only=True)
class ProfiledProcess:
    node_id: str = ""
    pid: int
    command: str = ""
    python: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    # The process that started it, past any fork server.
    parent_pid: int = 0
    # It was forked, and has run no other program since.
    forked: bool = False
    # How many dumps were asked for and taken, and the time that its threads' `progress` covers.
    dumps: int = 1
    watched_seconds: float = 0.0
    threads: list[Thread] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    # The kernel's counts over the capture, used to check the samples.
    cpu_seconds: float | None = None
    run_queue_seconds: float | None = None
    # How long a CPU limit throttled its cgroup.
    throttled_seconds: float | None = None
    # Reads of a stack that failed, and so gave no sample.
    failed_reads: int = 0
    # CPU profiles without native frames: the hottest line that calls compiled code, if a few such lines have
    # most of the time of the Python threads.
    compiled_call: StackFrame | None = None
    # Of its threads that had no Python frame at any time, such as a BLAS library's. Sampled kinds only.
    native_thread_cpu_seconds: float = 0.0
    # CPU profiles without native frames, by a library's path, for the time that was measured. The empty path
    # is the interpreter's.
    library_cpu_seconds: dict[str, float] = field(default_factory=dict)
    children: list[UnprofiledChild] = field(default_factory=list)
    # Of the descendants that are neither profiled nor in `children`: mostly those that lived only briefly.
    other_children_cpu_seconds: float = 0.0
    # It was stopped when the capture ended: by a signal, or by a tracer such as a debugger.
    stopped: Literal["signal", "tracer"] | None = None
    # At the same moment as its threads' dumps, or for tasks, as `tasks`.
    resources: list[Resource] = field(default_factory=list)
    # At the end of the capture, the largest first. None if they weren't read.
    tasks: list[TaskStack] | None = None
    # The line whose `gc.collect()` caused most of its garbage collection, if any did.
    explicit_collection: StackFrame | None = None
    request_times: list[RequestTimes] = field(default_factory=list)
    repeated_statements: list[RepeatedStatement] = field(default_factory=list)
    # In a capture of many processes: each `ADDRESS:PORT` that it listens on, and its network namespace.
    listens_on: list[str] = field(default_factory=list)
    network: str = ""
    timeline: Timeline | None = None
    exit: Exit | None = None
    # Memory profiles only, in bytes: when tracing began and when it ended.
    rss_before: int | None = None
    rss_after: int | None = None
    census: Census | None = None
    membership: Membership | None = None
    steps: Steps | None = None
    # Set where the order of the samples, which `noise.variance_inflation` needs, is lost, as in a merge.
    variance_inflation: float | None = field(default=None, metadata={"alias": "clumping"})
    sketch: Sketch | None = None

    @property
    def elapsed(self) -> float:
        return sum(segment.elapsed for segment in self.segments)

    @property
    def ticks(self) -> int:
        return sum(segment.ticks for segment in self.segments)

    @property
    def total(self) -> float:
        if self.sketch:
            return self.sketch.total
        return sum(run.weight for thread in self.threads for run in thread.runs)


@dataclass(kw_only=True)
class Profile:
    kind: Kind
    unit: Unit
    started_at: datetime | None = None
    elapsed: float = 0.0
    partial: bool = False
    # Memory profiles only: what was still allocated at the end, instead of at the peak.
    leaks: bool = False
    trace_python_allocators: bool = False
    # Wall profiles only: the samples are of tasks, in task-seconds. The tasks of each type form one thread.
    tasks: bool = False
    # Some threads or stacks were left out, so the totals are incomplete.
    narrowed: bool = False
    masked: bool = False  # Earlier releases masked only command lines.
    frames: list[StackFrame] = field(default_factory=list)
    # Indexes into `frames`, outermost first, never empty.
    stacks: list[tuple[int, ...]] = field(default_factory=list)
    # By index into `stacks`. Stacks with the same frames and other labels have indexes of their own.
    stack_labels: dict[int, StackLabels] = field(default_factory=dict)
    processes: list[ProfiledProcess] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    # Big merges only: the samples of every process that has a sketch, by thread name. Its pid is 0.
    pool: ProfiledProcess | None = None
    # The source text of some of `frames`, by index. Only an agent with --allow-source sends it.
    source_lines: dict[int, str] = field(default_factory=dict)
    # By file, why some of its lines have no text. See model/source_gaps.py.
    source_gaps: dict[str, str] = field(default_factory=dict)
    # The installed packages that are the application's own code. They are chosen when a result is read.
    packages: tuple[str, ...] = ()

    def is_application(self, file: str) -> bool:
        return is_application(file, self.packages)

    def processes_and_pool(self) -> list[ProfiledProcess]:
        return [*self.processes, self.pool] if self.pool else self.processes

    def threads(self) -> Iterator[tuple[ProfiledProcess, Thread]]:
        for process in self.processes_and_pool():
            for thread in process.threads:
                yield process, thread

    def frames_of(self, stack: int) -> list[StackFrame]:
        """Outermost first."""
        return [self.frames[index] for index in self.stacks[stack]]

    def is_collection(self, stack: int) -> bool:
        return self.frames[self.stacks[stack][-1]] == GARBAGE_COLLECTION

    def labels_of(self, stack: int) -> StackLabels:
        return self.stack_labels.get(stack, NO_LABELS)

    def by_frames(self, runs: Iterable[SampleRun]) -> list[SampleRun]:
        """One run for each distinct list of frames, under the index of its heaviest labels."""
        first: dict[tuple[int, ...], int] = {}
        totals = add_up(runs)
        if not self.stack_labels:
            return totals
        for run in sorted(totals, key=lambda run: -run.weight):
            first.setdefault(self.stacks[run.stack], run.stack)
        return add_up(run._replace(stack=first[self.stacks[run.stack]]) for run in totals)

    def heaviest_run(self, runs: Iterable[SampleRun]) -> SampleRun:
        """The frames with the most weight, with all of their samples."""
        return max(self.by_frames(runs), key=lambda run: run.weight)

    def same_frames(self, stack: int, other: int) -> bool:
        return self.stacks[stack] == self.stacks[other]

    def totals(self) -> list[SampleRun]:
        """One run for each distinct stack, over all threads."""
        return add_up(run for _, thread in self.threads() for run in thread.runs)
