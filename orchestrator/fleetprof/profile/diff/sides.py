"""One side of a diff: its weights by function, and what they are weights of."""

from collections import defaultdict

from fleetprof.profile.frames.same_code import CodeIndex, Function
from fleetprof.profile.frames.waits import awaits_work
from fleetprof.profile.model import Frame, Process, Profile
from fleetprof.profile.noise import clumping


class Measured:
    def __init__(self, profile: Profile, code: CodeIndex) -> None:
        self.profile = profile
        self.runs = profile.totals()
        self.samples = sum(run.samples for run in self.runs)
        self.total = sum(run.weight for run in self.runs)
        files = code.join(profile.frames)
        # The profile's frames, under the paths that both sides agree on.
        self.joined = [
            Frame(function, files[function, file], line) for function, file, line in profile.frames
        ]

        own: dict[int, float] = defaultdict(float)
        # Wall profiles only: the part of each self weight that was spent waiting for work.
        self.spare: dict[Function, float] = defaultdict(float)
        for run in self.runs:
            innermost = profile.stacks[run.stack][-1]
            own[innermost] += run.weight
            if profile.kind == "wall" and awaits_work(profile.frames_of(run.stack)):
                self.spare[self.joined[innermost][:2]] += run.weight
        # Self weights, and each function's hottest line.
        self.weights: dict[Function, float] = defaultdict(float)
        self.frames: dict[Function, Frame] = {}
        for index in sorted(own, key=own.__getitem__):
            self.weights[self.joined[index][:2]] += own[index]
            self.frames[self.joined[index][:2]] = self.joined[index]

        processes = profile.processes
        spans = [process.elapsed or profile.elapsed for process in processes]
        self.ticks = sum(segment.ticks for process in processes for segment in process.segments)
        # What a weight is divided by: seconds of capture over all processes, or just processes.
        self.exposure = sum(spans) if profile.unit == "seconds" else float(len(processes))
        # How many threads a tick can find in one function. Only one at a time holds the GIL.
        counts = [1 if profile.kind == "gil" else _sampled_threads(process) for process in processes]
        room = sum(count * span for count, span in zip(counts, spans, strict=True))
        self.threads = max(room, self.total) / self.exposure if self.exposure else 1.0
        # The weight that is 100 points. Parked threads must not shrink every change in a wall profile.
        self.scale = self.total
        if self.spare:
            self.scale = max(self.total - sum(self.spare.values()), min(self.total, self.exposure))
        self._independent_weight = self._sample_weight() * self._clumping()
        self.kernel_totals = self._kernel_totals()

    def value(self, weight: float) -> float:
        return weight / self.exposure if self.exposure else 0.0

    def hits(self, weight: float) -> float:
        """The independent samples that a weight amounts to."""
        return weight / self._independent_weight if self._independent_weight else 0.0

    def _sample_weight(self) -> float:
        """Where rates differ the heavy samples make most of the noise, so the mean is weighted by weight."""
        if not self.total:
            return self.exposure / self.ticks if self.ticks else 0.0
        runs = (run for _, thread in self.profile.threads() for run in thread.runs)
        return sum(run.weight**2 / max(run.samples, 1) for run in runs) / self.total

    def _clumping(self) -> float:
        totals = [(process, process.total) for process in self.profile.processes]
        whole = sum(total for _, total in totals)
        return sum(clumping(self.profile, p) * total for p, total in totals) / whole if whole else 1.0

    def _kernel_totals(self) -> tuple[float, float] | None:
        """The seconds that the kernel counted on a core, and on a core or waiting for one."""
        processes = self.profile.processes
        if self.profile.kind != "cpu" or any(process.cpu_seconds is None for process in processes):
            return None
        ran = sum(process.cpu_seconds or 0.0 for process in processes)
        waited = sum(process.run_queue_seconds or 0.0 for process in processes)
        # Where threads that run no Python use most of it, the count says little about the samples.
        return (ran, ran + waited) if 0 < ran < 2 * self.total else None


def _sampled_threads(process: Process) -> int:
    return max(1, sum(bool(thread.runs or process.sketch) for thread in process.threads))


def measure_both(base: Profile, new: Profile) -> tuple[Measured, Measured]:
    """Functions on both sides go by the new side's paths, which are the ones that a reader will edit."""
    code = CodeIndex()
    measured_new = Measured(new, code)
    return Measured(base, code), measured_new
