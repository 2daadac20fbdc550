"""What a rule is given, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetprof.model.codes import FindingCode
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import (
    ApplicationFunction,
    ExceptionTotal,
    ImportTotal,
    RequestTotal,
    TopFunction,
    WaitTotal,
)
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.fleet.peers import PeerIndex
from fleetprof.profile.fleet.ranks import LoaderWait
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph
from fleetprof.profile.model import Profile, ProfiledProcess

_LIGHT_LOAD = 0.3


class Context(NamedTuple):
    # Without native frames, unless it is a memory profile.
    profile: Profile
    top: Sequence[TopFunction]
    application: Sequence[ApplicationFunction]
    steps: NextSteps
    # One for each process.
    graphs: Sequence[WaitGraph]
    idle: IdleSamples
    # Dumps only.
    loader_waits: Sequence[LoaderWait]
    peers: PeerIndex
    requests: Sequence[RequestTotal]
    waits: Sequence[WaitTotal]
    exceptions: Sequence[ExceptionTotal]
    imports: Sequence[ImportTotal]
    # The total without idle time.
    busy_value: float
    # The same profile with its native frames, if it has any.
    native: Profile | None
    # False if only some of a job's ranks were chosen, so that the others are not missing.
    whole_job: bool

    @property
    def is_light_load(self) -> bool:
        """Whether it serves requests, and each process runs or waits for a core for little of the time."""
        processes = self.profile.processes
        awake = (
            (p.cpu_seconds or p.total) + (p.run_queue_seconds or 0.0) - _LIGHT_LOAD * p.elapsed
            for p in processes
        )
        return bool(self.requests) and max(awake) < 0

    @property
    def measure(self) -> str:
        """What `busy_value` is, such as `non-idle time`."""
        profile = self.profile
        name = {"cpu": "CPU time", "gil": "GIL time"}.get(
            profile.kind, "task time" if profile.tasks else "time"
        )
        has_idle = self.busy_value < 0.99 * sum(process.total for process in profile.processes)
        return f"non-idle {name}" if has_idle else name


class Found(NamedTuple):
    code: FindingCode
    detail: str
    # One of the types in evidence.py, or the fields of a row of the summary.
    evidence: Mapping[str, object]
    next_step: NextStep | None
    fault: bool = True
    certainty: str = "certain"
    # The threads and tasks at fault, and those that wait for them, with the count of each.
    roots: Mapping[Party, int] = {}
    victims: Mapping[Party, int] = {}
    # In a batch, findings with the same code and functions are reported once, for the heaviest.
    functions: Sequence[str] = ()
    weight: float = 0.0
    # The ranking sets it, for the rules that look at one process.
    process: ProfiledProcess | None = None
