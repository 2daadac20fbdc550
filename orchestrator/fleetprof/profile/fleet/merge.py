"""The merge of many profiles. They are added one at a time, and memory use is bounded."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.source_paths import is_application
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import DUMP_KINDS, KINDS, TRACED_KINDS, Kind
from fleetprof.model.source_gaps import ANY_FILE, DIFFERS
from fleetprof.profile.frames.bare_names import with_classes
from fleetprof.profile.frames.same_code import CodeIndex
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.noise import FEW_SAMPLES, variance_inflation
from fleetprof.profile.samples import SampleRun, StackFrame, StackLabels
from fleetprof.profile.sketch import sketch_of
from fleetprof.profile.stack_table import StackTable, renumbered

# The most (thread, stack) pairs that are kept separately. Later processes are added to the shared pool.
MAX_RUNS = 100_000
MAX_STACKS = 200_000
OMITTED_CALLERS = StackFrame("<callers left out>", "", 0)

_POOLED_THREAD_NAMES = 32
# Past this many rows of types, each further census keeps only its largest types and holders.
_MAX_TYPE_ROWS = 50_000
_ABRIDGED_TYPES, _ABRIDGED_HOLDERS = 15, 5


class Merger:
    """Every stack's total is exact, in any order of adding. Inputs are never changed or kept."""

    def __init__(self, kind: Kind, *, max_runs: int = MAX_RUNS, max_stacks: int = MAX_STACKS) -> None:
        if kind not in KINDS:
            detail = "This batch is of a kind that a newer version of fleetprof added."
            raise FleetprofError(ErrorCode.UNSUPPORTED_DATA, detail, "Upgrade fleetprof on this host.")
        self._merged = Profile(kind=kind, unit=KINDS[kind].unit)
        self._table = StackTable(self._merged)
        self._code = CodeIndex(one_program=False)
        self._runs_left = self._ordered_left = max_runs
        self._max_stacks = max_stacks
        self._type_rows = 0
        self._pool: dict[str, dict[int, SampleRun]] = {}
        self._sources: dict[int, str | None] = {}
        self._shortened = False
        self._samples = 0
        self._members = 0
        self._warnings: dict[str, Notice] = {}
        self._warning_counts: Counter[str] = Counter()

    def add(self, profile: Profile) -> None:
        merged = self._merged
        if profile.kind != merged.kind or (self._members and describe_kind(profile) != describe_kind(merged)):
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"A {describe_kind(profile)} profile can't be merged with {describe_kind(merged)} ones.",
                "Merge profiles of one kind.",
            )
        if profile.pool:
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST, "A pooled merge can't be merged again.", "Add its members."
            )
        self._members += 1
        merged.leaks, merged.tasks = profile.leaks, profile.tasks
        merged.trace_python_allocators |= profile.trace_python_allocators
        merged.partial |= profile.partial
        merged.elapsed = max(merged.elapsed, profile.elapsed)
        merged.started_at = min(filter(None, (merged.started_at, profile.started_at)), default=None)
        for process in profile.processes:
            self._add_process(profile, process)
        for code, warning in {warning.code: warning for warning in reversed(profile.warnings)}.items():
            self._warning_counts[code] += 1
            self._warnings.setdefault(code, warning)

    def result(self) -> Profile:
        """What has been added so far."""
        merged = self._merged
        threads = [
            Thread(thread_id=number, name=name, runs=list(runs.values()))
            for number, (name, runs) in enumerate(self._pool.items())
        ]
        qualified = [f for f in merged.frames if "." in f.function] if merged.kind in TRACED_KINDS else []
        return replace(
            merged,
            frames=with_classes(merged.frames, qualified) if qualified else list(merged.frames),
            stacks=list(merged.stacks),
            stack_labels=dict(merged.stack_labels),
            source_lines={frame: text for frame, text in self._sources.items() if text},
            processes=list(merged.processes),
            pool=ProfiledProcess(pid=0, threads=threads) if threads else None,
            warnings=list(self._merged_warnings()),
        )

    def _add_process(self, profile: Profile, process: ProfiledProcess) -> None:
        used = {run.stack for thread in process.threads for run in thread.runs}
        sampled = set().union(*map(profile.stacks.__getitem__, used))
        used.update(thread.dump.stack for thread in process.threads if thread.dump)
        used.update(tasks.stack for tasks in process.tasks or ())
        loops = [thread.loop for thread in process.threads if thread.loop]
        used.update(stack for loop in loops for stack, _ in (*loop.blocked, *loop.slow))
        used.update(stack for t in process.threads if t.progress for stack in t.progress.earlier_stacks)
        used.update(child.stack for child in process.children if child.stack is not None)
        longest = (request for times in process.request_times for request in times.longest)
        used.update(stack for request in longest for stack, _ in request.stacks)
        frames = set().union(*map(profile.stacks.__getitem__, used))
        frames.update(thread.lock_frame for thread in process.threads if thread.lock_frame is not None)
        files = self._code.join([profile.frames[index] for index in sorted(frames)])
        frame_numbers = {}
        for index in sorted(frames):
            function, file, line = profile.frames[index]
            joined = StackFrame(function, files[function, file], line)
            number = frame_numbers[index] = self._table.frame(joined)
            # Members may run different versions of a file, so a line's text is kept only if all agree on it.
            text = profile.source_lines.get(index)
            gap = not text and (profile.source_gaps.get(file) or profile.source_gaps.get(ANY_FILE))
            # An agent sends the text only of sampled lines, and not of those that just a dump or a task has.
            if (text or gap or index in sampled) and self._sources.setdefault(number, text) != text:
                gap = gap or (text and self._sources[number] and DIFFERS)
                self._sources[number] = None
            if gap:
                self._merged.source_gaps.setdefault(files[function, file], gap)

        def renumber(stack: int, uncut: bool) -> int:
            indexes = tuple(map(frame_numbers.__getitem__, profile.stacks[stack]))
            return self._stack(indexes, profile.labels_of(stack), uncut)

        of_samples = cache(partial(renumber, uncut=profile.kind in DUMP_KINDS))
        whole = cache(partial(renumber, uncut=True))
        kept = renumbered(process, of_samples, whole)
        for thread in kept.threads:
            if thread.lock_frame is not None:
                thread.lock_frame = frame_numbers[thread.lock_frame]
            if loop := thread.loop:
                thread.loop = replace(loop)
                thread.loop.blocked = [(whole(stack), count) for stack, count in loop.blocked]
                thread.loop.slow = [(whole(stack), count) for stack, count in loop.slow]
        if process.tasks:
            kept.tasks = [replace(each, stack=whole(each.stack)) for each in process.tasks]
        if process.census:
            self._type_rows += len(process.census.types)
            if self._type_rows > _MAX_TYPE_ROWS:
                kept.census = process.census.abridged(_ABRIDGED_TYPES, _ABRIDGED_HOLDERS)
        self._keep_order(process, kept, of_samples)
        kept.variance_inflation = variance_inflation(profile, process)
        self._samples += sum(run.samples for thread in kept.threads for run in thread.runs)
        size = sum(len(thread.runs) for thread in kept.threads)
        # A dump has one stack for each thread, and its groups need them all.
        if size > self._runs_left and profile.kind not in DUMP_KINDS:
            self._move_to_pool(kept)
        else:
            self._runs_left = max(0, self._runs_left - size)
        self._merged.processes.append(kept)

    def _keep_order(
        self, process: ProfiledProcess, kept: ProfiledProcess, renumber: Callable[[int], int]
    ) -> None:
        """Keeps the order of samples for the timeline, until the merge grows too large."""
        self._ordered_left -= sum(len(each.runs) + len(each.samples_by_slice) for each in process.threads)
        for thread, merged in zip(process.threads, kept.threads, strict=True):
            if process.timeline and self._ordered_left >= 0:
                merged.ordered_runs = [run._replace(stack=renumber(run.stack)) for run in thread.runs]
            else:
                merged.samples_by_slice = []
        if self._ordered_left < 0 and not kept.exit:
            kept.timeline = None

    def _stack(self, frames: tuple[int, ...], labels: StackLabels, uncut: bool) -> int:
        if not uncut and len(self._merged.stacks) >= self._max_stacks and not self._table.has(frames, labels):
            # Keep the innermost frame, so that self values stay exact, and its caller in the application.
            self._shortened = True
            callers = (index for index in frames[-2::-1] if is_application(self._merged.frames[index].file))
            caller = next(callers, None)
            frames = (self._table.frame(OMITTED_CALLERS), *([] if caller is None else [caller]), frames[-1])
        return self._table.stack_of_indexes(frames, labels)

    def _move_to_pool(self, process: ProfiledProcess) -> None:
        process.sketch = sketch_of(self._merged, [run for thread in process.threads for run in thread.runs])
        for thread in process.threads:
            if not thread.runs:
                continue
            has_room = thread.name in self._pool or len(self._pool) < _POOLED_THREAD_NAMES
            pooled = self._pool.setdefault(thread.name if has_room else "other threads", {})
            for run in thread.runs:
                stack, samples, weight = pooled.get(run.stack) or (run.stack, 0, 0.0)
                pooled[stack] = SampleRun(stack, samples + run.samples, weight + run.weight)
            thread.runs = []

    def _merged_warnings(self) -> Iterable[Notice]:
        """One warning for each code, because the members of a large batch mostly have the same ones."""
        for code, warning in self._warnings.items():
            if code == WarningCode.FEW_SAMPLES and self._samples >= FEW_SAMPLES:
                continue
            if self._members == 1:
                yield warning
            else:
                count = self._warning_counts[code]
                members = f"{count:,} of {plural(self._members, 'member')}{', such as' if count > 1 else ''}"
                yield Notice(code=code, detail=f"In {members}: {warning.detail}")
        if self._shortened:
            yield Notice(
                code=WarningCode.STACKS_SHORTENED,
                detail=f"Past {self._max_stacks:,} distinct stacks, new ones were cut short under "
                f"{OMITTED_CALLERS.function}. Self values are exact; callers' totals are too low.",
            )


def describe_kind(profile: Profile) -> str:
    """The kind, and what was counted. Two profiles are comparable if this is equal."""
    if profile.tasks:
        return f"{profile.kind} (tasks)"
    if profile.kind not in TRACED_KINDS:
        return profile.kind
    return f"{profile.kind} ({'leaks' if profile.leaks else 'peak'})"
