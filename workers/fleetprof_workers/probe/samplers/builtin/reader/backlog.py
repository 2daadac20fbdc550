"""Samples whose stacks have been copied. They are decoded together, away from the target's cores."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.repeats import Repeats
from fleetprof_workers.probe.samplers.builtin.reader.labels import LabelKey, key_of, labels_of
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import LOOP_SECONDS, Loops
from fleetprof_workers.probe.samplers.builtin.reader.native_pools import NativePools
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.reports import Reports
from fleetprof_workers.probe.samplers.builtin.reader.steady import SteadyTicks, TickSlots, preempted_at
from fleetprof_workers.probe.samplers.builtin.reader.threads import ThreadReading
from fleetprof_workers.probe.samplers.builtin.reader.tracks import Track


class Sample(NamedTuple):
    track: Track
    # None if the thread counts for no stack from this tick on.
    reading: ThreadReading | None
    has_core: bool
    # The first tick that it stands for, that tick's time, and the seconds that it stands for.
    tick: int
    at: float
    seconds: float
    wait: ObservedWait | None = None


class SteadySamples(NamedTuple):
    track: Track
    first_tick: int
    slots: TickSlots
    repeats: Repeats
    taken: SteadyTicks


class Backlog:
    def __init__(self, loops: Loops, reports: Reports, kinds: set[str]) -> None:
        self._loops, self._reports, self._kinds = loops, reports, kinds
        self.entries: list[Sample | SteadySamples] = []
        # The numbers of the stacks that show no event loop. Clear it when the numbering restarts.
        self.outside_loops: set[int | None] = set()
        # Some of the last samples have no peer yet, so their threads must be read again.
        self.lacks_peers = False
        self._pools = NativePools()

    def decode(self) -> set[Track]:
        """Adds the samples to their tracks. Returns the tracks that had none before."""
        samples, counts = list[Sample](), self._reports.counts
        for entry in self.entries:
            samples += [entry] if isinstance(entry, Sample) else self._samples_of(entry)
        self.entries, self.lacks_peers = [], False
        if self._loops.process.native:
            # In each tick, a pool's threads come after the threads that they may work for.
            samples.sort(key=lambda sample: (sample.at, not sample.track.thread.states))
        stacks = iter(self._loops.process.decode([sample.reading for sample in samples if sample.reading]))
        new = {sample.track for sample in samples if sample.reading and not sample.track.has_samples}
        for sample in samples:
            if sample.reading and sample.reading.request:
                self._loops.process.request_names.learn(sample.reading.request)
        for sample in samples:
            track, reading, has_core, tick, at, seconds, _ = sample
            self._reports.spans.leave(track, tick, at)
            self._pools.forget(track)
            frames = next(stacks) if reading else None
            if reading and frames is None:
                counts["failed_reads"] += 1
                track.is_settled = False
            elif reading:
                counts["cut_reads"] += reading.is_cut
            stack, cpu_stack = (
                self._numbers(sample, reading, frames) if reading and frames is not None else (None, None)
            )
            may_show_loop = track.thread not in self._loops.watches and stack not in self.outside_loops
            if frames and may_show_loop and not self._loops.notice(track.thread, frames):
                self.outside_loops.add(stack)
            if self._kinds != {"cpu"}:
                track.stay_in(stack if reading and (reading.copies or reading.native) else None, tick, at)
            if has_core and cpu_stack is not None and "cpu" in self._kinds:
                track.add_cpu_sample(cpu_stack, seconds)
            track.has_samples |= stack is not None
        self._loops.decode()
        return new

    def _numbers(self, sample: Sample, reading: ThreadReading, python: list[Frame]) -> tuple[int, int]:
        """Of its stack, and of the stack that its CPU time counts for."""
        native, number = self._loops.process.native, self._reports.numbers.number
        labels = self._labels(sample, reading, python)
        frames = native.add_to(python, reading) if native else python
        stack = number(frames, labels)
        if native and python:
            self._pools.note_caller(sample.track, python, frames, labels)
        elif native and sample.has_core and "cpu" in self._kinds:
            return stack, number(*self._pools.stack_of_worker(sample.track, frames))
        return stack, stack

    def _labels(self, sample: Sample, reading: ThreadReading, frames: list[Frame]) -> LabelKey:
        track, wait, reports = sample.track, sample.wait, self._reports
        if not (wait or reading.collection or reading.exception or reading.request or reading.statement):
            return ()
        labels = labels_of(self._loops.process, reading, frames, wait)
        key = key_of(labels)
        if reading.collection and "generation" in labels:
            track.note_collection(reading.collection.identity, reading.position.cpu_seconds)
        if statement := reading.statement or (wait and wait.statement):
            reports.repeats.add(track, statement, frames)
        # An event loop's thread shows a request only while that runs, which says little of its length.
        is_timed = "wall" in self._kinds and track.thread not in self._loops.watches
        if is_timed and reading.request and (serial := reading.request.serial) is not None:
            reports.spans.enter(
                track, serial, labels["request"], (tuple(frames), key), sample.tick, sample.at
            )
        if wait and wait.is_pending:
            # A sleeping thread is read only once, so it would keep these labels for all of its wait.
            track.is_settled, self.lacks_peers = False, True
        return key

    def _samples_of(self, steady: SteadySamples) -> Iterator[Sample]:
        track, first_tick, slots, repeats, taken = steady
        watch = self._loops.watches.get(track.thread)
        # Look at a loop only as often as ordinary ticks do, or its readings would favour steady periods.
        ticks_per_look = max(round(LOOP_SECONDS / slots.seconds), 1)
        for tick, (now, schedstat, copy, (holds_gil, version, glance), context, native) in enumerate(
            taken.ticks, first_tick
        ):
            reading = ThreadReading(
                preempted_at(schedstat), [repeats.finish(copy)], holds_gil, False, *glance, *context, native
            )
            if watch and version is not None and tick % ticks_per_look == 0:
                watch.add_running(now, reading, version)
            counted = reading if reading.holds_gil or self._kinds != {"gil"} else None
            at = slots.start + (tick - first_tick) * slots.seconds
            yield Sample(track, counted, True, tick, at, slots.seconds)
