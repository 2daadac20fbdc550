"""Notices when most of a process's CPU time is in a call of compiled code."""

import builtins
import re
from collections import defaultdict

from fleetprof.profile.model import Frame, Process, Profile, add_up
from fleetprof_workers.agent.process.sources import Sources

_MOST = 0.5
_TEXT_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")
# Such a line can take long by itself.
_LOOP = re.compile(r"\b(for|while)\b")
_CALL = re.compile(r"(\.?\w+)\(")


def find_compiled_call(profile: Profile, process: Process, sources: Sources) -> Frame | None:
    """A call that takes time and leaves no Python frame is of compiled code."""
    innermost: dict[int, float] = defaultdict(float)
    totals = add_up(run for thread in process.threads for run in thread.runs)
    for run in totals:
        innermost[profile.stacks[run.stack][-1]] += run.weight
    index = max(innermost, key=innermost.__getitem__, default=None)
    if index is None or innermost[index] < _MOST * process.total:
        return None
    # The cost of calling a small Python function falls on the line that calls it.
    in_callees = sum(run.weight for run in totals if index in profile.stacks[run.stack][:-1])
    frame = profile.frames[index]
    if in_callees > 0.1 * innermost[index] or not calls_library(sources.read(frame.file).line(frame.line)):
        return None
    return frame


def calls_library(line: str) -> bool:
    """Native frames add nothing to a built-in function such as `sum`. `@` multiplies matrices."""
    code = _TEXT_OR_COMMENT.sub("", line)
    if _LOOP.search(code) or code.lstrip().startswith(("def ", "async def ", "@")):
        return False
    return "@" in code or any(not hasattr(builtins, name) for name in _CALL.findall(code))
