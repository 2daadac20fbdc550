"""What the probe takes and returns. It is plain data, because the probe runs without pydantic.

Without a service, each line between the command line and the probe is JSON. A request has an `id` and an
`action`, and its reply is that id, a space, and one of the classes here. The `Greeting` has id 0.
"""

from dataclasses import dataclass, field

from fleetprof.common.errors import Notice, Problem
from fleetprof.model.kinds import Kind

# Each end gives up on the other after this much silence. The command line pings well before that.
SILENCE_SECONDS = 60.0
# The name of the profile among a reply's `parts`.
PROFILE_PART = "profile"


@dataclass(kw_only=True)
class ProbeOptions:
    """Those of a request's `CaptureOptions` that the probe reads."""

    kind: Kind
    duration: float
    rate: int | None
    must_pause: bool
    may_pause: bool
    repeat: int
    interval: float
    before: float | None
    native: bool
    subprocesses: bool
    locals: bool
    leaks: bool
    trace_python_allocators: bool
    tasks: bool


@dataclass(kw_only=True)
class Greeting:
    # The path of the Python that runs the probe.
    python: str
    # Why it won't run.
    error: Problem | None = None


@dataclass(kw_only=True)
class ListedProcess:
    """The fields are those of the gRPC message of this name, which describes them."""

    pid: int
    parent_pid: int
    process_key: str
    user: str
    command: str
    command_line: str
    python: str
    labels: dict[str, str]
    started_at: float
    in_agent_namespace: bool
    cpu_seconds: float = 0.0
    cpu_share: float | None = None
    rss_bytes: int = 0
    memory_limit_bytes: int = 0
    memory_used_bytes: int = 0
    met_terms: list[int] = field(default_factory=list)


@dataclass(kw_only=True)
class DeniedProcess:
    """One that is Python, or looks like it, and that the kernel doesn't let the probe read."""

    pid: int
    uid: int
    gid: int
    command: str


@dataclass(kw_only=True)
class NodeListing:
    processes: list[ListedProcess] = field(default_factory=list)
    denied: list[DeniedProcess] = field(default_factory=list)


@dataclass(kw_only=True)
class Check:
    """`status` is ok, warning or failed. `code` is the error that a capture would fail with."""

    name: str
    status: str
    detail: str
    code: str = ""
    remedy: str = ""


@dataclass(kw_only=True)
class CapturedProcess:
    pid: int
    command: str
    python: str
    labels: dict[str, str]


@dataclass(kw_only=True)
class CaptureReply:
    """How a capture ended."""

    error: Problem | None = None
    cancelled: bool = False
    process: CapturedProcess | None = None
    warnings: list[Notice] = field(default_factory=list)
    paused_seconds: float | None = None
    # In Unix seconds, or 0 if it never began.
    started_at: float = 0.0
    # Without a service: the profile as JSON, and its attachments. Each is compressed by zlib, and in base64.
    parts: dict[str, str] = field(default_factory=dict)
