"""Notices when a process's CPU time goes to compiled code: in calls from Python, or on threads of its own."""

import builtins
import keyword
import re
from collections.abc import Collection, Mapping

from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.samples import NO_FRAME, StackFrame, add_up
from fleetprof.profile.sums import heaviest, sum_by_key
from fleetprof_workers.probe.process.sources import Sources

_MOST = 0.5
# Cheap calls of compiled code are on many lines of any program, so only lines with this share count.
_NOTABLE = 0.15
_TEXT_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")
# Such a line can take long by itself. `in` searches a list, or is part of a `for`.
_LOOP = re.compile(r"\b(for|while|in)\b")
_CALL = re.compile(r"(\.?\w+)\(")
# Native frames add nothing to built-in functions, or to the usual methods of lists, dicts, sets and strings.
_METHODS = (
    "append appendleft extend insert pop popleft remove index get items keys values setdefault add "
    "join lower upper strip startswith endswith format"
)
_BUILT_IN = {*dir(builtins), *keyword.kwlist, *(f".{name}" for name in _METHODS.split())}
# These take no longer than the interpreter's own work of calling them.
_CHEAP_CALL = re.compile(r"(?<![\w.])(math|time|random)\.\w+\(")
_OWN_METHOD = re.compile(r"(?<![\w.])self\.(?=\w+\()")
_SIGNATURE = re.compile(r"^\s*(async\s+)?def\s+\w+\(([^()]*\)[^:]*:|.*)")


def find_compiled_call(profile: Profile, process: ProfiledProcess, sources: Sources) -> StackFrame | None:
    """A call that takes time and leaves no Python frame is of compiled code."""
    totals = add_up(run for thread in process.threads for run in thread.runs)
    in_collections = sum(run.weight for run in totals if profile.is_collection(run.stack))
    totals = [run for run in totals if not profile.is_collection(run.stack)]
    ends = ((profile.stacks[run.stack][-1], run.weight) for run in totals)
    innermost = sum_by_key((index, weight) for index, weight in ends if profile.frames[index] != NO_FRAME)
    in_python = sum(innermost.values()) + in_collections

    def is_compiled(index: int) -> bool:
        # The cost of calling a small Python function falls on the line that calls it.
        in_callees = sum(run.weight for run in totals if index in profile.stacks[run.stack][:-1])
        if in_callees > 0.1 * innermost[index]:
            return False
        frame = profile.frames[index]
        source = sources.read(frame.file)
        return calls_library(source.line(frame.line), source.defined_names())

    notable = (index for index, weight in innermost.items() if weight >= _NOTABLE * in_python)
    compiled = {index: innermost[index] for index in notable if is_compiled(index)}
    if not compiled or sum(compiled.values()) < _MOST * in_python:
        return None
    return profile.frames[heaviest(compiled)]


def calls_library(line: str, defined: Collection[str] = ()) -> bool:
    """`defined` has the functions and classes of the line's own file. `@` multiplies matrices."""
    code = _SIGNATURE.sub("", _TEXT_OR_COMMENT.sub("", line))
    if _LOOP.search(code) or code.lstrip().startswith("@"):
        return False
    names = _CALL.findall(_OWN_METHOD.sub("", _CHEAP_CALL.sub("(", code)))
    return "@" in code or any(name not in _BUILT_IN and name not in defined for name in names)


def native_thread_seconds(profile: Profile, process: ProfiledProcess, watched: Mapping[int, float]) -> float:
    """`watched` has the CPU time of each thread that was there at first. py-spy lists only Python's."""

    def is_native(thread: Thread) -> bool:
        stacks = {run.stack for run in thread.runs} | ({thread.dump.stack} if thread.dump else set())
        return bool(stacks) and all(profile.frames_of(stack) == [NO_FRAME] for stack in stacks)

    listed = {thread.thread_id for thread in process.threads}
    unlisted = sum(seconds for thread_id, seconds in watched.items() if thread_id not in listed)
    return round(unlisted + sum(t.cpu_seconds or 0.0 for t in process.threads if is_native(t)), 6)
