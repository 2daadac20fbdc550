"""The answer read from a profile: `format=summary`."""

from typing import Any

from pydantic import BaseModel

from fleetprof.common.errors import Notice
from fleetprof.model.next_step import NextStep, Option, Reach
from fleetprof.model.steps import Steps


class Frame(BaseModel):
    function: str
    file: str
    line: int


class TopFunction(Frame):
    """One function. `line` is its hottest line, and shares run from 0 to 1."""

    self_value: float
    total_value: float
    self_share: float
    total_share: float
    application: bool = False
    caller: Frame | None = None


class LibraryCall(Frame):
    """A library function that the application calls. `share` is of the whole profile."""

    value: float
    share: float


class ApplicationFunction(TopFunction):
    """One of the application's functions. Its own value includes libraries, but not its other functions."""

    own_value: float
    own_share: float
    # Where the value of its hottest line goes. None if that line does the work itself.
    spends_in: LibraryCall | None = None


class Line(BaseModel):
    line: int
    self_value: float
    total_value: float
    total_share: float
    # The function in which most of its value is, unless that is the line itself.
    calls: str | None = None
    source: str | None = None


class FunctionLines(BaseModel):
    """One function's value by line, in the order of the file."""

    function: str
    file: str
    lines: list[Line]
    # False for the function that a summary shows when none is asked for.
    requested: bool = False
    # A sentence that says why, if some of the lines have no source text.
    source_missing: str | None = None


class Quality(BaseModel):
    """How the samples were taken. `sampling` is pausing, nonpausing, mixed, or tracing for memory."""

    sampling: str
    rate: float | None = None
    achieved_rate: float | None = None
    elapsed: float
    partial: bool
    # builtin, py-spy, or mixed over several processes. None for memory.
    sampler: str | None = None
    # Reads of a stack that failed, and so gave no sample.
    failed_reads: int = 0
    # What was sampled: threads, or tasks.
    subject: str = "threads"


class Advice(BaseModel):
    # What is worth doing next, and the same as a command that is quoted for a shell.
    next_step: NextStep | None = None
    next_command: str = ""

    def model_post_init(self, _: object) -> None:
        if self.next_step:
            self.next_command = self.next_step.command


class Finding(Advice):
    code: str
    detail: str
    evidence: dict[str, Any] = {}
    # False if it only describes the load, the machine, or why the capture was taken.
    fault: bool = True
    # `certain` if all that it says was read, and `likely` if a part is inferred.
    certainty: str = "certain"


class DumpFrame(Frame):
    locals: dict[str, str] | None = None


class Member(BaseModel):
    """One process of a batch."""

    node_id: str
    pid: int
    labels: dict[str, str] = {}


class ExternalWait(BaseModel):
    """Something outside the process that is waited for. What wasn't read is empty."""

    # socket, client, connect, name_lookup, name_server, unix_socket, pipe, file, file_lock or child.
    # `statement` is SQL without a connection, such as SQLite's.
    type: str
    peer: str = ""
    host: str = ""
    # The child, the lock's holder, or the process at the other end.
    pid: int | None = None
    program: str = ""
    # The processes of this result that are the peer. Workers that share a port are several.
    members: list[Member] = []
    statement: str = ""
    # All of this as a phrase that can follow "waits for".
    detail: str


class WaitTotal(ExternalWait):
    """The time of one peer and statement. Most of it is in the library's `call`, which `caller` makes."""

    value: float
    share: float
    call: str = ""
    caller: Frame
    # The application's function that calls `caller`, which is often only a helper.
    under: Frame | None = None


class WaitingTasks(ExternalWait):
    count: int
    # The oldest has waited at least so long.
    waited_seconds: float = 0.0


class ThreadException(BaseModel):
    type: str
    raised_at: Frame | None = None
    # It ended the main thread. Otherwise it is being handled.
    uncaught: bool = False
    # Only with `locals`.
    message: str | None = None


class ExceptionTotal(BaseModel):
    """The time in the handlers of one type of exception from one line."""

    type: str
    raised_at: Frame | None = None
    value: float
    share: float


class ImportTotal(BaseModel):
    """The time that importing a module took, with the libraries that it imports."""

    module: str
    imported_at: Frame | None = None
    value: float
    share: float


class RequestPart(BaseModel):
    """Where some of a request's time goes. `share` is of that request's time."""

    # function, statement, peer, collector, or library if none of the application's functions is running.
    type: str
    # A phrase that can follow "in".
    detail: str
    # The application's function, or the one that waits.
    frame: Frame | None = None
    share: float


class SlowRequests(BaseModel):
    """The requests of one name that took far longer than the usual ones."""

    count: int
    # Each took longer than this.
    over_seconds: float
    longest_seconds: float
    # Their time together.
    value: float
    spends_in: list[RequestPart]
    others_spend_in: list[RequestPart]


class RequestTotal(BaseModel):
    """The time of one route or job. `share` is of the time in all requests."""

    name: str
    view: str = ""
    value: float
    share: float
    spends_in: list[RequestPart]
    # Wall profiles only. The samples miss some of the requests that are shorter than `resolution_seconds`.
    seen: int | None = None
    median_seconds: float | None = None
    resolution_seconds: float | None = None
    slow: SlowRequests | None = None

    @property
    def usual_seconds(self) -> float | None:
        """The median, if enough were seen and the samples can resolve it."""
        is_known = (self.seen or 0) >= 5 and (self.median_seconds or 0) > 2 * (self.resolution_seconds or 0)
        return self.median_seconds if is_known else None


class RequestInFlight(BaseModel):
    node_id: str = ""
    pid: int
    name: str
    view: str = ""
    # A lower bound. None if neither the server nor the kernel shows it.
    age_seconds: float | None = None
    # From a `traceparent` header.
    trace_id: str | None = None
    # Only with `locals`.
    path: str | None = None
    # None for a suspended task.
    thread_id: int | None = None
    # Where it is, as a phrase that can follow "in".
    place: str


class ThreadStack(BaseModel):
    """One thread in a dump. Frames run innermost first."""

    node_id: str = ""
    pid: int
    thread_id: int
    name: str
    active: bool
    owns_gil: bool
    state: str | None = None
    wait_channel: str | None = None
    waits_for: str | None = None
    # The id of the thread that owns the lock that it waits for, where that can be read.
    lock_owner: int | None = None
    # `working`, `idle` if it waits for work, or `blocked` if it waits for something that its work needs.
    status: str = "working"
    # In a finding about a wait, it is the `root` that others wait for, or a `victim`.
    blame: str | None = None
    wait: ExternalWait | None = None
    # A lower bound, unless `waited_is_exact`. None if it isn't blocked, or the kernel doesn't show it.
    waited_seconds: float | None = None
    waited_is_exact: bool = False
    exception: ThreadException | None = None
    request: str | None = None
    frames: list[DumpFrame]


class AwaitedTasks(Frame):
    """Tasks that others wait for. The frame is where they are in the application's code."""

    count: int


class TaskCount(BaseModel):
    node_id: str
    pid: int
    count: int


class TaskGroup(BaseModel):
    """Suspended tasks with the same stack. `type` is asyncio or greenlet, and frames run innermost first."""

    # In a batch, the member that has the most of them.
    node_id: str = ""
    pid: int
    type: str
    count: int
    # At most 5.
    names: list[str]
    frames: list[DumpFrame]
    waits_for: list[AwaitedTasks] = []
    waits: list[WaitingTasks] = []
    # The names of their requests, the commonest first.
    requests: list[str] = []
    members: list[TaskCount] = []
    # As for a thread.
    status: str = "blocked"
    blame: str | None = None
    detail: str = ""


class ProcessSummary(BaseModel):
    node_id: str
    pid: int
    command: str
    python: str
    total: float
    cpu_seconds: float | None = None
    labels: dict[str, str] = {}
    steps: Steps | None = None


class MemoryUse(BaseModel):
    """What a memory profile measures, `peak` or `leaks`, and the resident size around it."""

    measure: str
    rss_before: int | None = None
    rss_after: int | None = None
    note: str = "Only allocations made during the capture are seen, not memory that the process already held."


class TypeTotal(BaseModel):
    """The objects of one type. `bytes` has their own buffers, but not the objects that they refer to."""

    name: str
    count: int
    bytes: int


class Holder(BaseModel):
    """An object, with everything whose shortest path leads through it. In a batch, summed by path."""

    path: str
    file: str = ""
    application: bool = False
    # Where the path starts: at a `global`, in a `thread`'s or a `task`'s frame, or `none` that Python has.
    root: str
    type: str
    # The length of a built-in container. In a batch, these two are of the member where it is largest.
    entries: int | None = None
    # How many objects have this path, as one variable does in many tasks.
    instances: int = 1
    objects: int
    bytes: int
    share: float
    processes: int = 1


class HeapUse(BaseModel):
    """A census's totals. Those from `explained_bytes` to `native_bytes` add up to `rss_bytes`."""

    objects: int
    bytes: int
    tracked_objects: int
    skipped_objects: int
    # The part of `bytes` that is not resident, like the buffer of a new `numpy.zeros`.
    untouched_bytes: int
    rss_bytes: int
    explained_bytes: int
    free_bytes: int
    mapped_bytes: int
    native_bytes: int
    # None of these is a part of that sum.
    device_bytes: int = 0
    segment_bytes: int = 0
    copied_bytes: int = 0


class Group(BaseModel):
    """Processes of one role with the same stacks. `frames` are its key thread's, innermost first."""

    frames: list[Frame]
    members: list[Member]
    role: str = ""
    function: str = ""
    thread: str = ""
    # Whether most of them were running rather than waiting.
    active: bool = False
    odd: bool = False


class Outlier(Member, Advice):
    """A process unlike the others of its role. `distance` runs from 0 to 1, and the largest comes first."""

    function: str
    file: str = ""
    line: int = 0
    distance: float = 0.0
    detail: str
    spends_in: LibraryCall | None = None
    # A request that takes more of its time than of its peers'. If no function does, this is `function` too.
    request: str | None = None


class Branch(BaseModel):
    """Frames that some ranks share. A branch is followed by those that part from it, which are one deeper."""

    depth: int
    # Outermost first.
    frames: list[Frame]
    ranks: list[int]
    # The thread's name, on a root.
    thread: str = ""
    odd: bool = False


class ThreadPlace(Frame):
    thread_id: int
    name: str


class Unmoved(Member):
    """A process that made no progress. `frames` are those of the thread that shows it, innermost first."""

    function: str
    file: str
    line: int
    frames: list[Frame]
    # `idle` means that the stack looks like a wait for work.
    state: str
    other_threads_moved: bool
    thread: str = ""


class Moved(Member):
    """`sign` is `stack` if its stack changed. If it stayed at `place`, it is `cpu` or `wakeups`."""

    sign: str = "stack"
    place: Frame | None = None
    cpu_share: float = 0.0
    wakeups: int = 0
    # Its threads that stayed in the application's code with no sign of progress.
    unmoved_threads: list[ThreadPlace] = []


class Movement(BaseModel):
    """What happened between repeated dumps."""

    dumps: int
    seconds: float = 0.0
    unmoved: list[Unmoved]
    moved: list[Moved]
    # Missing from at least one dump.
    unknown: list[Member]


class MissingMember(BaseModel):
    """A member of a batch that has no result, or, without a pid, a node that didn't answer."""

    node_id: str
    pid: int | None = None
    profiling_id: str | None = None
    code: str
    detail: str = ""
    # The rank that it was known to have.
    rank: int | None = None


class Summary(BaseModel):
    # These three come from the record.
    profiling_id: str | None = None
    batch_id: str | None = None
    status: str | None = None
    kind: str
    unit: str
    total: float
    samples: int
    # The part of `total` that only waited for work. Only `wall` and `stacks` have any.
    idle_value: float = 0.0
    application: list[ApplicationFunction] = []
    # The installed packages that count as the application's own code.
    packages: list[str] = []
    # The filters that were applied, and `app`, by their names in the API. Empty for the whole result.
    view: dict[str, Option] = {}
    top: list[TopFunction]
    lines: list[FunctionLines] = []
    # These four have the largest first, and leave out idle time.
    requests: list[RequestTotal] = []
    waits: list[WaitTotal] = []
    exceptions: list[ExceptionTotal] = []
    imports: list[ImportTotal] = []
    quality: Quality
    findings: list[Finding] = []
    warnings: list[Notice] = []
    processes: list[ProcessSummary] = []
    threads: list[ThreadStack] = []
    # Dumps only, the oldest first.
    in_flight: list[RequestInFlight] = []
    # The largest first. Those that only wait for work are left out, and counted in `idle_tasks`.
    tasks: list[TaskGroup] = []
    idle_tasks: int = 0
    memory: MemoryUse | None = None
    # Censuses only, the largest first. They are of whole heaps, so `focus` leaves them out.
    holders: list[Holder] = []
    types: list[TypeTotal] = []
    heap: HeapUse | None = None
    # Batches only. `headline` says in a sentence how the members compare.
    headline: str = ""
    # The sentences that `headline` starts with if members are dead or stuck. The findings say it in full.
    stuck: str = ""
    groups: list[Group] = []
    outliers: list[Outlier] = []
    missing: list[MissingMember] = []
    # The members that exited before their capture was over. What they had done until then is included.
    exited: list[Member] = []
    # Dumps of a distributed job only. `missing_ranks` are those that `world_size` implies and no member has.
    tree: list[Branch] = []
    missing_ranks: list[int] = []
    # Only with `repeat`.
    movement: Movement | None = None
    # Empty, unless the command line took it by itself with flags such as --ssh.
    reach: Reach = {}

    def use_reach(self, reach: Reach) -> None:
        self.reach = reach
        for advice in (*self.findings, *self.outliers):
            advice.next_step = advice.next_step and advice.next_step.via(reach)
            advice.next_command = advice.next_step.command if advice.next_step else ""
