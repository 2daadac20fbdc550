"""What a rule is given, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetprof.model.codes import FindingCode
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import ApplicationFunction, TopFunction
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.fleet.ranks import LoaderWait
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph
from fleetprof.profile.model import Profile, ProfiledProcess


class Context(NamedTuple):
    profile: Profile
    top: Sequence[TopFunction]
    application: Sequence[ApplicationFunction]
    steps: NextSteps
    # One for each process.
    graphs: Sequence[WaitGraph]
    idle: IdleSamples
    # Dumps only.
    loader_waits: Sequence[LoaderWait]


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
