"""The statistics of one side of a diff: weights by function, and how many samples support them."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from statistics import fmean

from fleetprof.model.kinds import CENSUS_KINDS, TRACED_KINDS
from fleetprof.profile.diff.census_detail import with_same_detail
from fleetprof.profile.frames.bare_names import with_same_names
from fleetprof.profile.frames.holders import holder_in
from fleetprof.profile.frames.same_code import CodeIndex, Function
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.own_code import FunctionCost, cost_by_function
from fleetprof.profile.meaning.requests import request_values
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.noise import variance_inflation
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.sums import sum_by_key


class SideStats:
    def __init__(self, profile: Profile, code: CodeIndex) -> None:
        self.profile = profile
        self.runs = profile.totals()
        self.samples = sum(run.samples for run in self.runs)
        self.total = sum(run.weight for run in self.runs)
        files = code.join(profile.frames)
        # The profile's frames, with one path for each function that both sides have.
        self.unified_frames = [
            StackFrame(function, files[function, file], line) for function, file, line in profile.frames
        ]

        self._busy_runs = IdleSamples(profile).busy_totals()
        busy = {run.stack for run in self._busy_runs}
        self_weights = sum_by_key((profile.stacks[run.stack][-1], run.weight) for run in self.runs)
        idle = [run for run in self.runs if profile.kind == "wall" and run.stack not in busy]
        # Wall profiles only: the part of each self weight that was spent waiting for work.
        self.idle_weights = sum_by_key(
            (self.unified_frames[profile.stacks[run.stack][-1]][:2], run.weight) for run in idle
        )
        # Self weights, and each function's hottest line.
        self.weights: dict[Function, float] = defaultdict(float)
        self.hottest_frames: dict[Function, StackFrame] = {}
        for index in sorted(self_weights, key=self_weights.__getitem__):
            self.weights[self.unified_frames[index][:2]] += self_weights[index]
            self.hottest_frames[self.unified_frames[index][:2]] = self.unified_frames[index]

        processes = profile.processes
        durations = [process.elapsed or profile.elapsed for process in processes]
        self.ticks = sum(process.ticks for process in processes)
        # The divisor of every weight: seconds of capture over all processes, or the number of processes.
        self.exposure = sum(durations) if profile.unit == "seconds" else float(len(processes))
        # How many threads can be in one function at one tick. Only one at a time holds the GIL.
        counts = [1 if profile.kind == "gil" else _sampled_threads(process) for process in processes]
        capacity = sum(count * duration for count, duration in zip(counts, durations, strict=True))
        self.threads = max(capacity, self.total) / self.exposure if self.exposure else 1.0
        # The weight that equals 100 points. Idle time is left out, or it would make every change look small.
        self.scale = self.total
        if self.idle_weights:
            self.scale = max(self.total - sum(self.idle_weights.values()), min(self.total, self.exposure))
        self._independent_weight = self._sample_weight() * self._variance_inflation()
        self.kernel_totals = self._kernel_totals()

    def in_own_code(self) -> tuple["SideStats", dict[Function, FunctionCost]]:
        """The same side, with library code counted under the application's function that called it."""
        profile = replace(self.profile, frames=self.unified_frames)
        # Faster code waits longer for work, and that is not a regression.
        costs = cost_by_function(profile, self._busy_runs)
        side = copy(self)
        side.weights = {function: cost.own for function, cost in costs.items() if cost.own}
        side.hottest_frames = {function: costs[function].hottest_line for function in side.weights}
        side.idle_weights = {}
        return side, costs

    def in_requests(self) -> "SideStats":
        """The same side by request. A request's name stands in for a function's."""
        side = copy(self)
        side.weights = {(name, ""): value for name, value in request_values(self.profile, self.runs).items()}
        side.hottest_frames = {request: StackFrame(*request, 0) for request in side.weights}
        side.idle_weights = {}
        return side

    def in_holders(self, paths: set[str]) -> "SideStats":
        """The same side of a diff of censuses, with each path counted under its holder."""
        side = copy(self)
        side.weights, side.hottest_frames = defaultdict(float), {}
        for run in self.runs:
            frame = holder_in([self.unified_frames[index] for index in self.profile.stacks[run.stack]], paths)
            side.weights[frame[:2]] += run.weight
            side.hottest_frames[frame[:2]] = frame
        return side

    def value(self, weight: float) -> float:
        return weight / self.exposure if self.exposure else 0.0

    def sample_count(self, weight: float) -> float:
        """The effective sample count: how many independent samples a weight represents."""
        return weight / self._independent_weight if self._independent_weight else 0.0

    def _sample_weight(self) -> float:
        """The mean weight of a sample, weighted by weight: if rates differ, heavy samples add most noise."""
        if not self.total:
            return self.exposure / self.ticks if self.ticks else 0.0
        runs = (run for _, thread in self.profile.threads() for run in thread.runs)
        return sum(run.weight**2 / max(run.samples, 1) for run in runs) / self.total

    def _variance_inflation(self) -> float:
        """The mean over the processes, weighted by their totals."""
        totals = [process.total for process in self.profile.processes]
        inflations = [variance_inflation(self.profile, process) for process in self.profile.processes]
        return fmean(inflations, totals) if any(totals) else 1.0

    def _kernel_totals(self) -> tuple[float, float] | None:
        """The kernel's counts in seconds: running, and running or waiting for a core."""
        processes = self.profile.processes
        if self.profile.kind != "cpu" or any(process.cpu_seconds is None for process in processes):
            return None
        ran = sum(process.cpu_seconds or 0.0 for process in processes)
        waited = sum(process.run_queue_seconds or 0.0 for process in processes)
        # If threads without Python code use most of the CPU time, the counts can't confirm the samples.
        return (ran, ran + waited) if 0 < ran < 2 * self.total else None


def _sampled_threads(process: ProfiledProcess) -> int:
    return max(1, sum(bool(thread.runs or process.sketch) for thread in process.threads))


def _pythons(profile: Profile) -> set[str]:
    return {process.python for process in profile.processes}


def side_stats(base: Profile, new: Profile) -> tuple[SideStats, SideStats]:
    """A function that both sides have gets the new side's path, which is the file that a reader will edit."""
    if base.kind in CENSUS_KINDS:
        base, new = with_same_detail(base, new)
    elif base.kind in TRACED_KINDS or _pythons(base) != _pythons(new):
        base, new = with_same_names(base, new)
    code = CodeIndex(one_program=True)
    new_stats = SideStats(new, code)
    return SideStats(base, code), new_stats
