"""The context of a capture: the node's shared resources, the request, and the profile being built."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime

from fleetprof.common.compat import UTC
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import KINDS
from fleetprof.model.probe import ProbeOptions
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.samples import NO_LABELS, SampleRun, StackLabels
from fleetprof.profile.size_limits import MAX_UNPACKED_BYTES
from fleetprof.profile.stack_table import StackTable
from fleetprof_workers.probe.capture.budget import PAUSE_SHARE, DumpBudget, NodeBudget
from fleetprof_workers.probe.capture.descendants import Descendants
from fleetprof_workers.probe.capture.locks import ProcessLocks, Slots
from fleetprof_workers.probe.capture.sample_store import SampleStore
from fleetprof_workers.probe.linux import connections, procfs
from fleetprof_workers.probe.preflight import checks, policy
from fleetprof_workers.probe.process.labels import with_node_labels
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.supervised.runner import Runner
from fleetprof_workers.probe.wording import worded

START_TIMEOUT_SECONDS = 600.0
DUMPS_AT_ONCE = 8
_SPARE_SLOTS = 4


class NodeResources:
    """What captures on one node share."""

    def __init__(self, settings: ProbeSettings) -> None:
        self.settings, self.runner, self.locks = settings, Runner(), ProcessLocks()
        self.budget = NodeBudget(settings.cpu_budget)
        self.capture_slots = Slots(settings.max_captures, spare=_SPARE_SLOTS)
        # Dumps have separate slots, so that they don't wait behind long captures.
        self.dump_slots = Slots(DUMPS_AT_ONCE, spare=_SPARE_SLOTS)
        # By pid and start time.
        self._dump_budgets: dict[tuple[int, int], DumpBudget] = {}

    def dump_budget(self, target: TargetProcess) -> DumpBudget:
        budgets, key = self._dump_budgets, (target.pid, target.start_ticks)
        for other, budget in list(budgets.items()):
            if other != key and not (budget.seconds_to_refill or budget.lock.locked()):
                del budgets[other]
        return budgets.setdefault(key, DumpBudget(min(PAUSE_SHARE, self.settings.max_pause)))


@dataclass
class Capture:
    node: NodeResources
    target: TargetProcess
    options: ProbeOptions
    in_batch: bool
    # Set to end the capture early. It keeps its samples, or raises `Stopped` if it has none.
    stop: asyncio.Event
    start_timeout: float = START_TIMEOUT_SECONDS
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES
    attachments: dict[str, bytes] = field(default_factory=dict)
    # Frames whose source text some process of the capture could not confirm.
    frames_without_source: set[int] = field(default_factory=set)
    # The total time that the target was paused, even if the capture failed.
    paused_seconds: float | None = None
    # On the monotonic clock.
    first_sample_at: float | None = None

    def __post_init__(self) -> None:
        kind = self.options.kind
        self.profile = Profile(kind=kind, unit=KINDS[kind].unit, tasks=self.options.tasks)
        self.table = StackTable(self.profile)
        self.samples = SampleStore()
        # By a stack's index in `samples`, its index in the profile.
        self._profile_stacks: dict[int, int] = {}
        self._pauses: dict[int, float] = defaultdict(float)
        self._descendants = Descendants(self.node.settings, self.target.pid)

    def warn(self, code: WarningCode, detail: str) -> None:
        """Keeps the first few warnings of each code, since a tree of processes tends to repeat them."""
        notice = Notice(code=code, detail=detail)
        same_code = [warning for warning in self.profile.warnings if warning.code == code]
        if notice not in same_code and len(same_code) < 3:
            self.profile.warnings.append(notice)

    def began_at(self, monotonic: float) -> None:
        first = self.first_sample_at = min(monotonic, self.first_sample_at or monotonic)
        self.profile.started_at = datetime.fromtimestamp(time.time() - (time.monotonic() - first), UTC)

    def add_pause(self, target: TargetProcess, seconds: float) -> None:
        """Over a tree of processes, `paused_seconds` is that of the one paused longest."""
        self._pauses[target.pid] += seconds
        self.paused_seconds = max(self._pauses.values())

    def paused_seconds_of(self, target: TargetProcess) -> float:
        return self._pauses[target.pid]

    def add_runs(self, thread: Thread, runs: Iterable[SampleRun], scale: float = 1.0) -> None:
        """Puts runs of `samples` in the profile. Call it only after the last sample has been added there."""
        for index, samples, weight in runs:
            if (stack := self._profile_stacks.get(index)) is None:
                labels = self.allowed_labels(self.samples.labels.get(index, NO_LABELS))
                stack = self._profile_stacks[index] = self.table.stack(self.samples.stacks[index], labels)
            weight *= scale
            if thread.runs and thread.runs[-1].stack == stack:
                before = thread.runs.pop()
                samples, weight = samples + before.samples, weight + before.weight
            thread.runs.append(SampleRun(stack, samples, round(weight, 7)))

    def allowed_labels(self, labels: StackLabels) -> StackLabels:
        """Without the name of a program that the operator's policy may exclude."""
        if labels.program and not policy.may_name(self.node.settings, labels.peer_pid):
            return replace(labels, program="")
        return labels

    def lock(
        self, target: TargetProcess, stop: asyncio.Event | None = None
    ) -> AbstractAsyncContextManager[int]:
        return self.node.locks.hold(
            target, stop or self.stop, in_batch=self.in_batch, timeout=self.start_timeout
        )

    def new_process(self, target: TargetProcess) -> ProfiledProcess:
        has_company = self.in_batch or self.options.subprocesses
        is_listed = has_company and self.options.kind in ("wall", "stacks") and target.is_alive()
        return ProfiledProcess(
            listens_on=connections.listening_addresses(target.pid) if is_listed else [],
            network=connections.network_of(target.pid) if is_listed else "",
            node_id=self.node.settings.node_id,
            pid=target.pid,
            command=target.command,
            python=target.python_build,
            parent_pid=target.parent_pid,
            forked=target.forked,
            labels=with_node_labels(target.labels, self.node.settings.labels),
        )

    def new_members(self, seen: set[tuple[int, int]]) -> Iterator[TargetProcess]:
        """Yields the Python processes of the target's tree that aren't in `seen`, and adds them to it."""
        if not self.target.is_alive():
            return
        for pid in [self.target.pid, *self._descendants.find_pythons()]:
            stat = procfs.stat(pid)
            if stat is None or (pid, stat.start_ticks) in seen:
                continue
            try:
                member = checks.admit(self.node.settings, pid)
            except FleetprofError as error:
                seen.add((pid, stat.start_ticks))
                self.skip(pid, error)
                continue
            # A shell at the root may still exec Python, so it is checked again next time.
            if member.interpreter:
                seen.add((pid, stat.start_ticks))
                yield member

    def skip(self, pid: int, error: FleetprofError) -> None:
        # A child that has already exited needs no warning.
        if error.code != ErrorCode.NO_SUCH_PROCESS:
            self.warn(WarningCode.PROCESS_SKIPPED, f"Pid {pid} is left out: {error.detail}")

    def skip_other_programs(self) -> None:
        """Call it after the last `new_members`."""
        if others := self._descendants.other_programs:
            names = shorten(", ".join(f"pid {pid} ({name})" for pid, name in others.items()), 200)
            self.warn(WarningCode.PROCESS_SKIPPED, f"Children that aren't Python are left out: {names}.")

    def skip_for_limit(self) -> None:
        limit = self.node.settings.max_subprocesses
        detail = f"Only {limit} processes at once are covered{worded(' (--max-subprocesses)')}."
        self.warn(WarningCode.PROCESS_SKIPPED, detail)
