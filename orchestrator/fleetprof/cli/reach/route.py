"""One way to start a probe on one node."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fleetprof.model.next_step import Option
from fleetprof.model.probe import DeniedProcess


@dataclass
class Route:
    node_id: str
    # Each starts a probe that reads requests on its standard input. The next is tried if one finds no Python.
    commands: list[list[str]]
    # The command line's options that lead to this node again.
    options: dict[str, Option] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    # If there are any, only the processes of these jobs count. Other jobs may share the node.
    slurm_jobs: set[str] = field(default_factory=set)
    # The command expects the probe's code on its standard input, before the requests.
    needs_bundle: bool = True
    # It may ask for a password on the terminal, and so has no deadline.
    may_prompt: bool = False
    # What to do if the command fails, if it finds no Python, and if the probe may not read a process.
    remedy: str = ""
    python_remedy: str = "Name one with --python PATH."
    rights_remedy: str = "Give --sudo to read them."
    side_container: "SideContainer | None" = None


@dataclass
class SideContainer:
    """Another container of the target's own image, for when a probe inside may not read the target."""

    # Can follow "fleetprof can".
    offer: str
    # It gets the path of a Python in that image, and a process that was denied.
    start: Callable[[str, DeniedProcess], Route]
