"""What a profile's samples are made of. As in model.py, this is stored data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fleetprof.common.source_paths import COLLECTOR_FRAME


class StackFrame(NamedTuple):
    function: str
    file: str
    line: int


# Used for a sample with no Python frame, so that every stack has at least one frame.
NO_FRAME = StackFrame("<no Python frame>", "", 0)
# Ends a stack that stands for several rare ones under the same callers. Its time is not its caller's own.
RARE_STACKS = StackFrame("<rare stacks>", "", 0)
GARBAGE_COLLECTION = StackFrame(*COLLECTOR_FRAME)


@dataclass(kw_only=True, frozen=True)
class StackLabels:
    """What was read with a stack, besides its frames."""

    # What it waits for: socket, client, connect, name_lookup, name_server, unix_socket, pipe, file, file_lock
    # or child.
    wait: str = ""
    # `ADDRESS:PORT`, a client's address, a path, a standard stream, or the name that is being looked up.
    peer: str = ""
    # The peer as the client library names it.
    host: str = ""
    # The child, the lock's holder or the process at the other end, and its name in the kernel.
    peer_pid: int = 0
    program: str = ""
    # SQL, without its literals.
    statement: str = ""
    # The type of the exception that it is handling.
    exception: str = ""
    raised_at: StackFrame | None = None
    # Of a garbage collection, if the collector has generations.
    generation: int | None = None
    # The name of its request or job, and what serves that.
    request: str = ""
    view: str = ""
    # In a profile of tasks: another task has the request, and waits for this one meanwhile.
    is_delegated: bool = False
    # It sleeps in PyTorch until a collective that it has started is done, as at the end of a backward pass.
    awaits_ranks: bool = False

    def of_wait(self) -> "StackLabels":
        names = ("wait", "peer", "host", "peer_pid", "program", "statement")
        return StackLabels(**{name: getattr(self, name) for name in names})


NO_LABELS = StackLabels()


class SampleRun(NamedTuple):
    """Consecutive samples (or allocations) of one stack. `weight` is their sum, in the profile's unit."""

    stack: int
    samples: int
    weight: float


def add_up(runs: Iterable[SampleRun]) -> list[SampleRun]:
    """One run for each distinct stack, in order of first appearance."""
    samples: dict[int, int] = defaultdict(int)
    weights: dict[int, float] = defaultdict(float)
    for run in runs:
        samples[run.stack] += run.samples
        weights[run.stack] += run.weight
    return [SampleRun(stack, count, weights[stack]) for stack, count in samples.items()]
