"""One thread's samples, kept until they are sent to the agent."""

from fleetprof_workers.probe.linux.scheduler import SchedulerState
from fleetprof_workers.probe.samplers.builtin.reader.messages import Activity, Run, ThreadSamples
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread


class Track:
    def __init__(self, thread: InspectedThread, first_schedstat: bytes, *, last_ran_tick: int) -> None:
        self.thread, self.name = thread, ""
        self._reported = self.schedstat = first_schedstat
        # In nanoseconds: on a core, and waiting for one.
        self.run_time, self.wait_time, _ = map(int, first_schedstat.split())
        # True while `schedstat` is from a moment when it was off its core, and all else here is as of then.
        self.is_settled = False
        self.last_ran_tick = last_ran_tick
        self.state = "R"
        self.activity: Activity | None = None
        # The surveys that found each activity, and the number of the first that has yet to be counted.
        self._readings: dict[Activity, int] = {}
        self._next_survey = 0
        self.has_samples = self.has_exited = False
        self._runs: list[Run] = []
        self._cpu_runs: list[Run] = []
        # The stack that it counts for at every tick, and the tick and the time at which that began.
        self.stack: int | None = None
        self._since, self._runs_until = (0, 0.0), 0.0
        # The last collection that it was seen in, with its CPU time when it was first seen there.
        self._collection, self._longest_collection = (0, 0.0), 0.0

    @property
    def has_run_since_report(self) -> bool:
        return self.schedstat != self._reported

    def note(self, position: SchedulerState) -> int:
        """Returns the nanoseconds for which it has run since the last."""
        before = self.run_time
        self.run_time, self.wait_time, _ = map(int, position.schedstat.split())
        self.schedstat, self.state, self.is_settled = position.schedstat, position.state, not position.on_core
        return self.run_time - before

    def set_activity(self, activity: Activity | None, survey: int) -> None:
        """From that survey on it counts for `activity`, at no cost for each further survey."""
        if self.activity and survey > self._next_survey:
            self._readings[self.activity] = self._readings.get(self.activity, 0) + survey - self._next_survey
        self.activity, self._next_survey = activity, survey

    def note_collection(self, identity: int, cpu_seconds: float) -> None:
        if identity != self._collection[0]:
            self._collection = identity, cpu_seconds
        self._longest_collection = max(self._longest_collection, cpu_seconds - self._collection[1])

    def add_cpu_sample(self, stack: int, seconds: float) -> None:
        _extend(self._cpu_runs, stack, 1, seconds)

    def stay_in(self, stack: int | None, tick: int, at: float) -> None:
        """From this tick on it counts for `stack`, at no cost for each further tick."""
        tick, at = max((tick, at), self._since)
        if self.stack is not None and tick > self._since[0]:
            _extend(self._runs, self.stack, tick - self._since[0], at - self._since[1])
            self._runs_until = at
        elif self.stack is not None:
            # The time since the last message has no sample yet, so it goes to this one.
            at = self._since[1]
        self.stack, self._since = stack, (tick, at)

    def take_samples(self, tick: int, survey: int, at: float) -> ThreadSamples:
        if not self.has_exited:
            self.set_activity(self.activity, survey)
        self.stay_in(self.stack, tick, at)
        now, then = self.schedstat.split(), self._reported.split()
        samples = ThreadSamples(
            thread_id=self.thread.inner_id,
            name=self.name,
            runs=self._runs,
            cpu_runs=self._cpu_runs,
            has_exited=self.has_exited,
            cpu_seconds=(int(now[0]) - int(then[0])) / 1e9,
            run_queue_seconds=(int(now[1]) - int(then[1])) / 1e9,
            activity=self.activity,
            readings=self._readings,
        )
        if self._runs and self._runs_until < at:
            samples["seen_until"] = self._runs_until
        if self._longest_collection:
            samples["longest_collection_seconds"], self._longest_collection = self._longest_collection, 0.0
        self._runs, self._cpu_runs, self._readings, self._reported = [], [], {}, self.schedstat
        return samples


def _extend(runs: list[Run], stack: int, samples: int, seconds: float) -> None:
    if runs and runs[-1][0] == stack:
        _, earlier_samples, earlier_seconds = runs.pop()
        samples, seconds = samples + earlier_samples, seconds + earlier_seconds
    runs.append((stack, samples, round(seconds, 7)))
