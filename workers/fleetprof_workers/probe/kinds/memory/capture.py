"""Runs one memory capture, from the checks to the finished profile."""

import asyncio
import os
from contextlib import AsyncExitStack

from fleetprof.common.text import format_bytes
from fleetprof.model.codes import WarningCode
from fleetprof.model.probe import ProbeOptions
from fleetprof.profile.model import Segment, Thread
from fleetprof.profile.tables.growth import GREW, explains_little
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.locks import Slots
from fleetprof_workers.probe.kinds.memory import builds, safety
from fleetprof_workers.probe.kinds.memory.capture_file import capture_file
from fleetprof_workers.probe.kinds.memory.channel import TracerChannel
from fleetprof_workers.probe.kinds.memory.class_names import ClassNames
from fleetprof_workers.probe.kinds.memory.injection import inject
from fleetprof_workers.probe.kinds.memory.monitor import TraceOutcome, wait_for_end
from fleetprof_workers.probe.kinds.memory.results import ReaderOutput, open_access, run_reader
from fleetprof_workers.probe.kinds.source_text import SourceText
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.samplers.base import Sampler

# A slow leak can fill free blocks, so that neither RSS nor the profile shows it.
_SOME_OBJECTS, _MIN_OBJECT_BYTES = 500, 16
# Roughly the number of small objects that fill one of Python's pools.
_NOTABLE_OBJECTS = 20_000

# Shared by all memory captures on the node.
_reader_slots = Slots(2)
_build_lock = asyncio.Lock()


async def capture_memory(capture: Capture, sampler: Sampler) -> None:
    node, target = capture.node, capture.target
    capture.paused_seconds = 0.0
    safety.find_gdb(node.settings)
    source_text, class_names = SourceText(capture, target), ClassNames(target)
    async with AsyncExitStack() as files:
        async with (
            capture.lock(target) as lock,
            node.capture_slots.hold(capture.stop, in_batch=capture.in_batch),
        ):
            extension = await safety.check_target(node, sampler, target)
            async with _build_lock:
                build = await asyncio.to_thread(builds.load, extension)
            try:
                access = open_access(target, files)
                file = files.enter_context(capture_file(target, node.settings.max_capture_bytes))
                async with TracerChannel(target, capture.options, build, file.fd) as channel:
                    started = await inject(capture, channel, lock)
                    outcome = await wait_for_end(capture, channel, file, started)
            except (FileNotFoundError, ProcessLookupError):
                if target.is_alive():
                    raise
                raise checks.exited(target) from None
            except PermissionError:
                raise explain_refusal(target, Rights.current()) from None
        if outcome.finished:
            # A fork of the target may still have the file open, and would keep its space in use.
            files.callback(os.ftruncate, file.fd, 0)
        # A cancel doesn't stop this step, so what was recorded is kept.
        async with _reader_slots.hold(asyncio.Event(), in_batch=capture.in_batch):
            parsed = await run_reader(capture, file, access)
    parsed.frames = await asyncio.to_thread(class_names.qualify, parsed.frames)
    await asyncio.to_thread(_assemble, capture, outcome, parsed, source_text)


def _assemble(capture: Capture, outcome: TraceOutcome, parsed: ReaderOutput, source_text: SourceText) -> None:
    profile = capture.profile
    profile.leaks, profile.elapsed = capture.options.leaks, outcome.elapsed
    profile.trace_python_allocators = capture.options.trace_python_allocators
    process = capture.new_process(capture.target)
    process.segments = [Segment(mode="tracing", elapsed=outcome.elapsed)]
    # memray's thread ids match nothing that a user could look up, so all threads are merged.
    process.threads = [Thread(thread_id=0, name="all threads", runs=parsed.runs(capture.table))]
    profile.processes.append(process)
    source_text.add(process)
    if outcome.before and outcome.after:
        process.rss_before, process.rss_after = outcome.before.total_bytes, outcome.after.total_bytes
        growth = outcome.after.anonymous_bytes - outcome.before.anonymous_bytes
        new_objects = outcome.after.small_objects - outcome.before.small_objects
        traced = round(process.total) - parsed.pools[1]
        if detail := explain_growth(capture.options, growth, traced, new_objects):
            capture.warn(WarningCode.UNEXPLAINED_GROWTH, detail)


def explain_growth(options: ProbeOptions, growth: int, traced: int, new_objects: int) -> str | None:
    """Why the profile may not show where the memory went. Sizes are in bytes."""
    unexplained = explains_little(growth, traced)
    # `growth` leaves out mapped files, so it would differ from the RSS that the result shows.
    facts = f"{GREW} much more than the {format_bytes(traced)} that the traced allocations explain."
    elsewhere = "memory that an allocator keeps, or that was reserved before tracing began"
    census = "`fleetprof heap` to see what holds the memory now"
    if options.trace_python_allocators:
        return f"{facts} The rest is {elsewhere}. Run {census}." if unexplained else None
    again = f"Profile again with `trace_python_allocators`, or run {census}."
    if unexplained:
        return f"{facts} The rest is small objects in Python's own pools, or {elsewhere}. {again}"
    more = f"Python holds {new_objects:,} more small objects than before"
    if new_objects >= _SOME_OBJECTS and traced < _MIN_OBJECT_BYTES * new_objects:
        return f"{more}, which this profile of {format_bytes(traced)} doesn't show. {again}"
    if new_objects >= _NOTABLE_OBJECTS:
        return f"{more}. They are seen only as whole pools, which don't show what made them. {again}"
    return None
