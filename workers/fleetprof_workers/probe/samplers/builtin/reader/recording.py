"""Samples one process for one capture, as often as its budgets allow."""

import time
from collections.abc import Sequence

from fleetprof_workers.probe.samplers.builtin.reader.library_times import LibraryTimes
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import LOOP_SECONDS, Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import End, SampleReport, SamplingLimits
from fleetprof_workers.probe.samplers.builtin.reader.pacing import Pacer
from fleetprof_workers.probe.samplers.builtin.reader.sampling import Sampling
from fleetprof_workers.probe.samplers.builtin.reader.steady import TickSlots
from fleetprof_workers.probe.samplers.builtin.reader.threads import (
    LATE_SECONDS,
    MANY_THREADS,
    InspectedThread,
)

_SURVEY_SECONDS = 0.1
_MAX_CPU_SLOTS = 5
# Up to this many reads and threads, staying on the busy core delays it less than moving there and back.
_READS_TO_STAY, _NATIVE_READS_TO_STAY, _THREADS_TO_STAY = 2.5, 1.2, 16
# If a tick delays it for longer, as in a large framework, only the copy itself is done on its core.
_DELAY_TO_STAY = 400e-6


class Recording:
    """Where ticks are short, the reader sleeps on the busy thread's core, and so preempts it by waking."""

    def __init__(self, loops: Loops, kind: str, limits: SamplingLimits, *, pause: bool) -> None:
        self._loops, self._is_cpu = loops, kind == "cpu"
        self._cores, self._copier = loops.process.cores, loops.process.copier
        self._sampling = Sampling(loops, {kind}, _SURVEY_SECONDS, pause=pause)
        self.began_at = self._loops_due_at = self._sampling.reports.since
        self.pacer = Pacer(limits, self.began_at)
        self._own_cpu = self._cores.end_turn()
        self._delay = self._paused_seconds = 0.0
        self._late_seconds, self._needs_plan = 0.0, False
        # The thread that was last found running, and the reads in a tick, lately.
        self._busy: InspectedThread | None = None
        self._reads = 1.0
        self._tick_delay, self._is_costly = 0.0, False
        self._reads_to_stay = (
            0.0 if pause else _NATIVE_READS_TO_STAY if loops.process.native else _READS_TO_STAY
        )
        self._has_been_late = False
        process = loops.process
        self._libraries = LibraryTimes(process.space) if self._is_cpu and not process.native else None

    @property
    def end(self) -> End | None:
        return self._sampling.end

    def close(self) -> None:
        self._cores.step_back()
        self._cores.stays = False
        self._sampling.close()
        if self._libraries:
            self._libraries.close()

    def tick(self, ends_at: float) -> None:
        sampling, pacer, now = self._sampling, self.pacer, time.monotonic()
        late, slot_start = now - pacer.due_at, pacer.slot_start
        seconds = min(pacer.end_slot(now), ends_at - slot_start)
        # CPU samples are scaled to the kernel's count later, so none has to stand for a long gap by itself.
        weight = min(seconds, _MAX_CPU_SLOTS * pacer.slot_seconds) if self._is_cpu else seconds
        sampling.tick(now, slot_start, weight, is_late=late > LATE_SECONDS)
        # One long wait must not lengthen the next slot so much that its sample outweighs all the others.
        self._late_seconds, self._needs_plan = min(late, 1 / pacer.limits["rate"]), True
        if self._loops.watches and now >= self._loops_due_at:
            self._loops_due_at = now + LOOP_SECONDS
            self._loops.copy(now, sampling.readings)
        self._has_been_late |= late > LATE_SECONDS and self._busy is not None
        for thread, reading in sampling.readings.items():
            is_on_borrowed_core = reading.position.state == "R" and thread.core == self._cores.borrowed
            if thread is sampling.preempted or is_on_borrowed_core:
                self._busy = thread
        self._reads += (len(sampling.readings) - self._reads) / 20

    def tick_while_steady(self, until: float, wake_on: Sequence[int]) -> bool:
        """Call it before each sleep, to plan the next tick. While the process is steady it also sleeps and
        ticks, until `wake_on` has input. Returns whether that has lasted for all the slots before `until`.
        """
        cores, pacer, busy = self._cores, self.pacer, self._sampling.preempted
        self._charge(cores.end_turn())
        has_ticked = False
        while True:
            if self._needs_plan:
                self._needs_plan = False
                pacer.plan_slot()
            count = int((until - pacer.slot_start) / pacer.slot_seconds)
            if not (count > 0 and busy and busy.core == cores.borrowed and self._sampling.is_steady):
                return has_ticked and count <= 0
            # Where a budget sets the rate, it does so for each slot.
            number = min(count, self._sampling.max_steady_ticks or count) if pacer.is_at_full_rate else 1
            slots = TickSlots(pacer.slot_start, pacer.slot_seconds, number, pacer.due_at)
            taken = self._sampling.tick_steadily(slots, wake_on)
            self._charge(cores.end_turn(taken.own_cpu), len(taken.ticks))
            pacer.due_at = taken.due_at
            if len(taken.ticks) < slots.number:
                return False
            self._needs_plan = has_ticked = True

    def choose_core(self) -> None:
        """Moves to the core that is best to sleep on."""
        cores, busy = self._cores, self._busy
        is_light = self._reads < self._reads_to_stay and len(self._sampling.active_tracks) <= _THREADS_TO_STAY
        cores.stays = is_light and self._copier.may_borrow and not self._is_costly
        if busy and cores.stays and busy.lends_its_core:
            if cores.borrowed != busy.core and cores.allows(busy.core):
                cores.borrow(busy.core)
        elif busy and (cores.borrowed is not None or self._sampling.preempted):
            cores.avoid(busy.core)
        # Late ticks bias the samples, so keep real-time priority. But not with many threads, whose ticks are
        # long.
        if self._has_been_late and not cores.stays and len(self._sampling.active_tracks) <= MANY_THREADS:
            cores.insist()

    def _charge(self, own_cpu: float, steady_slots: int = 0) -> None:
        pacer, delay = self.pacer, self._cores.borrowed_seconds + self._copier.paused_seconds
        # Waiting for a core counts as using one, so that the rate falls on a node that has none to spare.
        pacer.charge(delay - self._delay, own_cpu - self._own_cpu + self._late_seconds)
        self._tick_delay += ((delay - self._delay) / max(steady_slots, 1) - self._tick_delay) / 4
        self._is_costly |= self._tick_delay > _DELAY_TO_STAY and not pacer.is_at_full_rate
        self._own_cpu, self._delay, self._late_seconds = own_cpu, delay, 0.0
        if steady_slots:
            pacer.end_slots(steady_slots)
        self._copier.may_borrow = not (pacer.limits["prefers_rate"] and pacer.delays_are_over_budget)

    def next_message(self, until: float, *, is_last: bool) -> SampleReport:
        # The first ticks are long for any process, since they load its code. So staying is tried again.
        self._is_costly, self._tick_delay = False, min(self._tick_delay, _DELAY_TO_STAY / 2)
        counts = self._sampling.reports.counts
        self.pacer.count_plan(counts)
        counts["paused_seconds"] = self._copier.paused_seconds - self._paused_seconds
        self._paused_seconds = self._copier.paused_seconds
        message = self._sampling.next_message(until, is_last=is_last)
        if self._libraries:
            message["libraries"] = self._libraries.take()
            self._libraries.follow(self._sampling.active_tracks)
        if self._sampling.reports.numbers.is_full:
            self._sampling.restart_numbering()
        return message
