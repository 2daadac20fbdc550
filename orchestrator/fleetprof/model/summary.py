"""The answer read from a profile: `format=summary`."""

from typing import Any

from pydantic import BaseModel

from fleetprof.common.errors import Notice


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


class Finding(BaseModel):
    code: str
    detail: str
    evidence: dict[str, Any] = {}
    # The command that is worth running next, quoted for a shell.
    next_command: str = ""


class DumpFrame(Frame):
    locals: dict[str, str] | None = None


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
    members: list[TaskCount] = []
    detail: str = ""


class ProcessSummary(BaseModel):
    node_id: str
    pid: int
    command: str
    python: str
    total: float
    cpu_seconds: float | None = None
    labels: dict[str, str] = {}


class MemoryUse(BaseModel):
    """What a memory profile measures, `peak` or `leaks`, and the resident size around it."""

    measure: str
    rss_before: int | None = None
    rss_after: int | None = None
    note: str = "Only allocations made during the capture are seen, not memory that the process already held."


class Member(BaseModel):
    """One process of a batch."""

    node_id: str
    pid: int
    labels: dict[str, str] = {}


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


class Outlier(Member):
    """A process unlike the others of its role. `distance` runs from 0 to 1, and the largest comes first."""

    function: str
    file: str = ""
    line: int = 0
    distance: float = 0.0
    detail: str


class MissingMember(BaseModel):
    """A member of a batch that has no result, or, without a pid, a node that didn't answer."""

    node_id: str
    pid: int | None = None
    profiling_id: str | None = None
    code: str
    detail: str = ""


class Summary(BaseModel):
    # These three come from the record.
    profiling_id: str | None = None
    batch_id: str | None = None
    status: str | None = None
    kind: str
    unit: str
    total: float
    samples: int
    top: list[TopFunction]
    quality: Quality
    findings: list[Finding] = []
    warnings: list[Notice] = []
    processes: list[ProcessSummary] = []
    threads: list[ThreadStack] = []
    # The largest first. Those that only wait for work are left out, and counted in `idle_tasks`.
    tasks: list[TaskGroup] = []
    idle_tasks: int = 0
    memory: MemoryUse | None = None
    # Batches only. `headline` says in a sentence how the members compare.
    headline: str = ""
    groups: list[Group] = []
    outliers: list[Outlier] = []
    missing: list[MissingMember] = []
