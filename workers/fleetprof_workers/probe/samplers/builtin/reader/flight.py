"""The flight recorder's reader. It samples many processes, all at the same ticks, so that it wakes seldom."""

import gc
import time
from collections.abc import Iterable

from fleetprof.common.linux import FLIGHT_READER_NAME, set_process_name
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.native.tables.client import Tables
from fleetprof_workers.probe.samplers.builtin.reader.channel import AgentChannel
from fleetprof_workers.probe.samplers.builtin.reader.failures import READ_ERRORS, failure_of
from fleetprof_workers.probe.samplers.builtin.reader.fair_shares import RateMeter, repay
from fleetprof_workers.probe.samplers.builtin.reader.followed import CHUNK_SECONDS, FollowedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import FlightEntry, FlightPlan, FlightReport
from fleetprof_workers.probe.samplers.builtin.reader.pacing import Pacer
from fleetprof_workers.probe.samplers.builtin.reader.threads import LATE_SECONDS

_REPORT_SECONDS = 1.0
_MAX_SLOT_SECONDS = 10.0
# The most of the CPU budget that goes to waking up, and to seeing which processes have run.
_COMMON_SHARE = 0.5
# Encoding a process's report costs about as much again as building it.
_SENDING_FACTOR = 2.0
# Opening new processes has a CPU budget of its own, so that a rollout doesn't lower the rate of the others.
_OPENING_CORES, _OPENING_BURST_SECONDS, _OPENED_PER_TICK = 0.01, 60.0, 4
# Past this the agent is frozen. The reader exits, and the agent starts another when it wakes.
_MAX_UNSENT_BYTES = 2**23


class FlightReader:
    def __init__(self, channel: AgentChannel, plan: FlightPlan, tables: Tables) -> None:
        self._channel, self._cores, self._tables = channel, Cores(), tables
        self._followed: dict[int, FollowedProcess] = {}
        # Pids, start times and rates by serial number: all of the plan's, and those yet to be opened.
        self._planned: dict[int, tuple[int, int, int]] = {}
        self._unopened: dict[int, tuple[int, int, int]] = {}
        self._entries: list[FlightEntry] = []
        now = time.monotonic()
        self._pacer = Pacer(plan["limits"], now, _MAX_SLOT_SECONDS)
        self._meter = RateMeter(plan["limits"]["rate"], now)
        self._rates: tuple[float, list[tuple[int, float, bool]]] = (plan["limits"]["rate"], [])
        # The CPU time of this tick that has been charged to processes.
        self._charged_seconds = 0.0
        self._report_at = self._collect_at = now
        self._may_open_at = now - _OPENING_BURST_SECONDS
        self._cpu_at_sleep = time.thread_time()
        self._adopt(plan)

    def run(self) -> None:
        set_process_name(FLIGHT_READER_NAME)
        while self._channel.unsent_bytes < _MAX_UNSENT_BYTES:
            if self._channel.wait(self._pacer.due_at - time.monotonic()):
                packet, _ = self._channel.receive()
                if packet is None:
                    return
                if "report" in packet:
                    self._report(packet["report"])
                else:
                    self._adopt(packet)
            if time.monotonic() >= self._pacer.due_at:
                self._tick()

    def _adopt(self, plan: FlightPlan) -> None:
        planned = {serial: (pid, start_ticks, rate) for serial, pid, start_ticks, rate in plan["processes"]}
        self._unopened = {
            s: each for s, each in planned.items() if s in self._unopened or s not in self._planned
        }
        self._planned, self._pacer.limits, self._max_codes = planned, plan["limits"], plan["max_codes"]
        self._native = set(plan["native"])
        for serial in self._followed.keys() - planned.keys():
            self._take_messages(serial)
            self._close(serial)
        for serial, followed in self._followed.items():
            followed.share.rate = planned[serial][2]
            self._set_native(serial)

    def _set_native(self, serial: int) -> None:
        self._followed[serial].process.read_native_stacks(self._tables if serial in self._native else None)

    def _tick(self) -> None:
        pacer, now = self._pacer, time.monotonic()
        is_late, seconds = now - pacer.due_at > LATE_SECONDS, pacer.end_slot(now)
        self._meter.ticks += 1
        for serial, followed in list(self._followed.items()):
            try:
                is_allowed = followed.share.allows_tick(now, pacer.limits["rate"])
                if is_allowed and followed.is_due(pacer.slot_start):
                    cpu_before = time.thread_time()
                    followed.tick(now, pacer.slot_start, pacer.limits["delay_share"], is_late=is_late)
                    self._charge(followed, cpu_before)
                    if followed.has_ended:
                        self._take_messages(serial)
                        self._report_at = now
            except READ_ERRORS as error:
                self._fail(serial, error)
        if now >= self._report_at:
            self._report_at = now + _REPORT_SECONDS
            self._measure_rates(now)
            self._report([serial for serial, followed in self._followed.items() if followed.has_news(now)])
            self._free_memory(now)
        elif self._channel.unsent_bytes:
            self._channel.send_some()
        self._divide_budget(seconds)
        pacer.plan_slot()
        for serial in list(self._unopened)[:_OPENED_PER_TICK]:
            if now >= self._may_open_at:
                self._open(serial, now)
        self._cpu_at_sleep = self._cores.end_turn()

    def _charge(self, followed: FollowedProcess, cpu_before: float, factor: float = 1.0) -> None:
        spent = (time.thread_time() - cpu_before) * factor
        followed.share.cpu_debt += spent
        self._charged_seconds += spent

    def _divide_budget(self, seconds: float) -> None:
        """Work that no process caused limits the rate of all. They share the rest of the CPU budget."""
        common = max(time.thread_time() - self._cpu_at_sleep - self._charged_seconds, 0.0)
        self._charged_seconds, earned = 0.0, seconds * self._pacer.limits["cores"]
        self._pacer.charge(0.0, common / _COMMON_SHARE)
        repay((followed.share for followed in self._followed.values()), max(earned - common, 0.0))

    def _measure_rates(self, now: float) -> None:
        rate = self._meter.read(now)
        shares = ((serial, followed.share) for serial, followed in self._followed.items())
        rates = [(serial, round(share.meter.read(now), 1), share.is_spared) for serial, share in shares]
        self._rates = (round(rate, 1), [each for each in rates if each[1] < rate - 0.5])

    def _open(self, serial: int, now: float) -> None:
        cpu_before = time.thread_time()
        try:
            pid, start_ticks, rate = self._unopened.pop(serial)
            followed = self._followed[serial] = FollowedProcess(pid, start_ticks, self._cores, rate)
            self._entries.append(FlightEntry(serial=serial, probe=followed.probe))
            self._set_native(serial)
        except READ_ERRORS as error:
            self._fail(serial, error)
        to_earn = (time.thread_time() - cpu_before) / _OPENING_CORES
        self._may_open_at = max(self._may_open_at, now - _OPENING_BURST_SECONDS) + to_earn

    def _fail(self, serial: int, error: Exception) -> None:
        self._entries.append(FlightEntry(serial=serial, failure=failure_of(error)))
        self._close(serial)

    def _close(self, serial: int) -> None:
        if followed := self._followed.pop(serial, None):
            followed.close()

    def _take_messages(self, serial: int) -> None:
        followed, cpu_before = self._followed[serial], time.thread_time()
        try:
            messages = followed.take_messages(time.monotonic())
        except READ_ERRORS as error:
            self._fail(serial, error)
            return
        self._entries += [FlightEntry(serial=serial, message=message) for message in messages]
        self._charge(followed, cpu_before, _SENDING_FACTOR)
        if followed.has_ended:
            self._close(serial)

    def _report(self, serials: Iterable[int]) -> None:
        for serial in serials:
            if serial in self._followed:
                self._take_messages(serial)
        entries, self._entries = self._entries, []
        self._channel.send(FlightReport(entries=entries, rate=self._rates[0], lower_rates=self._rates[1]))

    def _free_memory(self, now: float) -> None:
        caches = [followed.process.stacks for followed in self._followed.values()]
        if sum(len(cache.cache) for cache in caches) > self._max_codes:
            max(caches, key=lambda cache: len(cache.cache)).forget_codes()
        if is_due := now >= self._collect_at:
            self._collect_at = now + CHUNK_SECONDS
        gc.collect(2 if is_due else 0)
