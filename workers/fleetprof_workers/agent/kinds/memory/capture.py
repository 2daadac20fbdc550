"""One memory profile, from the checks to the finished profile."""

import asyncio
import os
from contextlib import AsyncExitStack
from functools import cache
from typing import NamedTuple

from fleetprof.common.text import format_bytes
from fleetprof.model.codes import WarningCode
from fleetprof.model.options import CaptureOptions
from fleetprof.profile.model import Segment, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.capture.locks import Slots
from fleetprof_workers.agent.kinds.memory import builds, safety
from fleetprof_workers.agent.kinds.memory.capture_file import capture_file
from fleetprof_workers.agent.kinds.memory.channel import Channel
from fleetprof_workers.agent.kinds.memory.injection import enter
from fleetprof_workers.agent.kinds.memory.monitor import Window, watch
from fleetprof_workers.agent.kinds.memory.results import Reading, read, standing_of
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.agent.samplers.base import Sampler
from fleetprof_workers.agent.supervised.runner import Runner

_READERS_AT_ONCE = 2
# Growth of RSS below this, or below so many times what was traced, needs no explaining.
_NOTABLE_GROWTH_BYTES = 4 * 2**20
_UNEXPLAINED_FACTOR = 2
# About a pool's worth.
_NOTABLE_OBJECTS = 20_000


class _Turns(NamedTuple):
    attaching: Slots
    reading: Slots
    loading: asyncio.Lock


@cache
def _turns_of(runner: Runner) -> _Turns:
    """An agent has one runner."""
    return _Turns(Slots(1), Slots(_READERS_AT_ONCE), asyncio.Lock())


async def capture_memory(capture: Capture, sampler: Sampler) -> None:
    node, target = capture.node, capture.target
    turns = _turns_of(node.runner)
    capture.paused_seconds = 0.0
    safety.find_gdb(node.settings)
    async with AsyncExitStack() as files:
        async with (
            capture.lock(target) as lock,
            node.capture_slots.hold(capture.stop, in_batch=capture.in_batch),
        ):
            extension = await safety.check_target(node, sampler, target)
            async with turns.loading:
                build = await asyncio.to_thread(builds.load, extension)
            try:
                standing = files.enter_context(standing_of(target))
                file = files.enter_context(capture_file(target, node.settings.max_capture_bytes))
                async with Channel(target, capture.options, build, file.fd) as channel:
                    started = await enter(capture, channel, lock, turns.attaching)
                    window = await watch(capture, channel, file, started)
            except (FileNotFoundError, ProcessLookupError):
                if target.is_alive():
                    raise
                raise checks.exited(target) from None
            except PermissionError:
                raise explain_refusal(target, Rights.current()) from None
        if window.finished:
            # A fork of the target may still have the file open, and would keep its space in use.
            files.callback(os.ftruncate, file.fd, 0)
        # A cancel doesn't reach this far: what was recorded is kept.
        async with turns.reading.hold(asyncio.Event(), in_batch=capture.in_batch):
            reading = await read(capture, file, standing)
    await asyncio.to_thread(_assemble, capture, window, reading)


def _assemble(capture: Capture, window: Window, reading: Reading) -> None:
    profile = capture.profile
    profile.leaks, profile.elapsed = capture.options.leaks, window.elapsed
    process = capture.new_process(capture.target)
    process.segments = [Segment(mode="tracing", elapsed=window.elapsed)]
    # memray numbers threads in a way of its own, which matches nothing that a user could look up.
    process.threads = [Thread(thread_id=0, name="all threads", runs=reading.runs(capture.table))]
    profile.processes.append(process)
    if window.before and window.after:
        process.rss_before, process.rss_after = window.before.total_bytes, window.after.total_bytes
        growth = window.after.anonymous_bytes - window.before.anonymous_bytes
        new_objects = window.after.small_objects - window.before.small_objects
        if detail := explain_growth(capture.options, growth, reading.peak_bytes, new_objects):
            capture.warn(WarningCode.UNEXPLAINED_GROWTH, detail)


def explain_growth(options: CaptureOptions, growth: int, traced: int, new_objects: int) -> str | None:
    """Why the profile may not show where the memory went. Sizes are in bytes."""
    unexplained = growth >= max(_NOTABLE_GROWTH_BYTES, _UNEXPLAINED_FACTOR * traced)
    facts = f"RSS grew by {format_bytes(growth)}, but the traced allocations explain {format_bytes(traced)}."
    elsewhere = "memory that was reserved before tracing began, or by an allocator that memray can't see"
    if options.trace_python_allocators:
        return f"{facts} The rest is {elsewhere}." if unexplained else None
    again = "Ask again with `trace_python_allocators`."
    if unexplained:
        return f"{facts} The rest is small objects in Python's own pools, or {elsewhere}. {again}"
    if new_objects >= _NOTABLE_OBJECTS:
        return (
            f"Python holds {new_objects:,} more small objects than before. They are seen only as whole "
            f"pools, each charged to the line that happened to need a new one. {again}"
        )
    return None
