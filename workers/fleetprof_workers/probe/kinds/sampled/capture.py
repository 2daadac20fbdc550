"""Kinds `cpu`, `wall` and `gil`: one collector for the target, or for each Python process in its tree."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.locks import Stopped
from fleetprof_workers.probe.capture.stopped_processes import stay_stopped
from fleetprof_workers.probe.kinds.sampled.children import ChildUse
from fleetprof_workers.probe.kinds.sampled.results import SampledProcess, assemble
from fleetprof_workers.probe.kinds.source_text import SourceText
from fleetprof_workers.probe.kinds.waits.watch import Watch
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.supervised.runner import first_of

# How often a tree is searched for new processes: more often at first, for a command that just started.
_FIRST_SEARCH_SECONDS = 0.02
_SEARCH_SECONDS = 0.25
# How long a shell or launcher gets to start its first Python process, counted from its own start.
_LAUNCH_SECONDS = 10.0
# A process that stays stopped for this long is sampled only briefly, since every sample would be the same.
_STOPPED_SECONDS, _BRIEF_SECONDS = 1.0, 0.2


# Puts recorded samples in front of a capture's own, and returns their seconds.
AddPast = Callable[[list[SampledProcess]], Awaitable[float]]


async def capture_samples(capture: Capture, sampler: Sampler, add_past: AddPast | None = None) -> None:
    target = capture.target
    # Take the lock before the slot, so that requests queued for one process don't hold all the slots.
    async with (
        capture.lock(target) as lock,
        capture.node.capture_slots.hold(capture.stop, in_batch=capture.in_batch),
    ):
        await _shorten_if_stopped(capture)
        child_use = ChildUse(capture.node.settings, target)
        async with child_use.measuring():
            if capture.options.subprocesses:
                sampled = await _Tree(capture, sampler, lock).sample()
            else:
                duration = capture.options.duration
                sampled = [await _record(capture, sampler, target, capture.stop, duration, lock)]

    sampled = [each for each in sampled if each.collector.has_samples]
    collectors = [each.collector for each in sampled]
    if not collectors and not capture.stop.is_set():
        raise FleetprofError(ErrorCode.PROFILER_FAILED, f"Pid {target.pid} gave no samples in time.")
    if not collectors:
        raise Stopped
    began = min(collector.began_at or 0.0 for collector in collectors)
    profile, duration = capture.profile, capture.options.duration
    profile.elapsed = max(collector.ended_at for collector in collectors) - began
    if profile.elapsed < duration - 0.05 and not target.is_alive():
        profile.partial = True
        capture.warn(
            WarningCode.TARGET_EXITED, f"Pid {target.pid} exited after {profile.elapsed:.1f} s of sampling."
        )
    elif profile.elapsed < duration - 0.05 and capture.stop.is_set():
        profile.partial = True
    if add_past:
        profile.elapsed += await add_past(sampled)
    await asyncio.to_thread(assemble, capture, sampled)
    # If the target is a shell, the oldest Python process stands for it.
    below = [each for each in collectors if each.target.pid != target.pid]
    profiled = {(each.target.pid, each.target.start_ticks): each.process.cpu_seconds or 0.0 for each in below}
    child_use.add_to(collectors[0].process, profiled)


async def _shorten_if_stopped(capture: Capture) -> None:
    options, pid = capture.options, capture.target.pid
    if options.duration <= _STOPPED_SECONDS + _BRIEF_SECONDS:
        return
    pids = [pid, *procfs.descendants(pid)] if options.subprocesses else [pid]
    if await stay_stopped(pids, _STOPPED_SECONDS):
        options.duration, capture.profile.partial = _BRIEF_SECONDS, True
        capture.warn(WarningCode.ENDED_EARLY, f"Sampling ended early, because pid {pid} is stopped.")


async def _record(
    capture: Capture, sampler: Sampler, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
) -> SampledProcess:
    before = cgroups.throttled_seconds(target.pid)
    watch, source_text = Watch(capture, target), SourceText(capture, target)
    sources = Sources(target) if capture.options.kind != "gil" else None
    watch.resume()
    collector = await sampler.record(capture, target, stop, duration, lock)
    watch.pause()
    after = cgroups.throttled_seconds(target.pid)
    if added := [after[folder] - before[folder] for folder in before.keys() & after.keys()]:
        collector.process.throttled_seconds = round(max(added), 6)
    return SampledProcess(collector, watch, source_text, sources)


class _Tree:
    """Samples a process's Python descendants as they start and exit.

    py-spy's own --subprocesses would bypass the locks, the operator's policy and the budget of each child,
    and writes whole command lines, secrets included, into the profile.
    """

    def __init__(self, capture: Capture, sampler: Sampler, root_lock: int) -> None:
        self._capture, self._sampler, self._root_lock = capture, sampler, root_lock
        self._sampled: list[SampledProcess] = []
        self._errors: list[tuple[int, FleetprofError]] = []
        self._running = 0
        self._over = asyncio.Event()

    def _seconds_left(self) -> float:
        began_at = self._capture.first_sample_at
        return self._capture.options.duration - (0.0 if began_at is None else time.monotonic() - began_at)

    def _has_samples(self) -> bool:
        return any(each.collector.has_samples for each in self._sampled)

    def _has_more_to_wait_for(self) -> bool:
        if self._running:
            return True
        root = procfs.stat(self._capture.target.pid)
        if root is None or not self._capture.target.is_alive():
            return False
        return self._has_samples() or (not self._errors and root.age_seconds < _LAUNCH_SECONDS)

    async def sample(self) -> list[SampledProcess]:
        capture = self._capture
        seen: set[tuple[int, int]] = set()
        pause = _FIRST_SEARCH_SECONDS
        following: list[asyncio.Task[None]] = []
        try:
            while not capture.stop.is_set() and self._seconds_left() > 0:
                for member in capture.new_members(seen):
                    if self._running >= capture.node.settings.max_subprocesses:
                        capture.skip_for_limit()
                        continue
                    self._running += 1
                    following.append(asyncio.create_task(self._follow(member)))
                if not self._has_more_to_wait_for():
                    break
                await first_of(capture.stop, timeout=min(pause, self._seconds_left()))
                pause = min(pause * 1.2, _SEARCH_SECONDS)
        finally:
            self._over.set()
            await asyncio.gather(*following)

        if not capture.stop.is_set() and not self._has_samples():
            if self._errors:
                raise self._errors[0][1]
            raise (checks.not_python if capture.target.is_alive() else checks.exited)(capture.target)
        for pid, error in self._errors:
            capture.skip(pid, error)
        capture.skip_other_programs()
        # The root first, as with a dump.
        return sorted(
            self._sampled, key=lambda each: (each.collector.target.start_ticks, each.collector.target.pid)
        )

    async def _follow(self, member: TargetProcess) -> None:
        capture, is_root = self._capture, member.pid == self._capture.target.pid
        try:
            async with nullcontext(self._root_lock) if is_root else capture.lock(member, self._over) as lock:
                duration = self._seconds_left()
                sampled = await _record(capture, self._sampler, member, self._over, duration, lock)
            self._sampled.append(sampled)
        except Stopped:
            detail = f"Pid {member.pid} is left out: another capture held it."
            capture.warn(WarningCode.PROCESS_SKIPPED, detail)
        except FleetprofError as error:
            self._errors.append((member.pid, error))
        finally:
            self._running -= 1
            if is_root:
                capture.target.python = member.python
