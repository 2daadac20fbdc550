"""Kinds `cpu` and `wall` for a time that has passed, from the flight recorder."""

import asyncio
import shlex
import time
from functools import partial
from typing import NamedTuple

from fleetprof.common.amounts import format_seconds
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.options import RECORDING, CaptureOptions
from fleetprof.model.recorders import RECORDING_RATE
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.flight.window import parts_between
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.sampled.capture import AddPast
from fleetprof_workers.probe.kinds.sampled.results import SampledProcess, assemble
from fleetprof_workers.probe.kinds.source_text import SourceText
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.collector import PartsCollector
from fleetprof_workers.probe.samplers.builtin.parts import SampledPart
from fleetprof_workers.probe.samplers.builtin.timeline import wall_time

# A gap shorter than this is not worth a warning.
_GAP_SECONDS = 1.0
_STRETCHES_NAMED = 3


class Window(NamedTuple):
    """On the monotonic clock."""

    since: float
    until: float


def window_of(options: CaptureOptions, request_age: float) -> Window:
    """By default it ends when the request was made, so that all members of a batch cover the same time."""
    now = time.monotonic()
    offset = now - time.time()
    until = min(options.until.timestamp() + offset, now) if options.until else now - request_age
    return Window(options.since.timestamp() + offset if options.since else until - (options.last or 0), until)


def find_history(flight: FlightRecorder, pid: int, process_key: str, window: Window) -> History | None:
    """The process may have died. If its pid has been reused, the window tells which process is meant."""
    if process_key:
        return flight.get(process_key)
    newest_first = [each for each in reversed(flight.histories()) if each.target.pid == pid]
    started_in_time = (each for each in newest_first if (each.ring.since or window.until) < window.until)
    return next(started_in_time, newest_first[0] if newest_first else None)


async def capture_past(
    capture: Capture, flight: FlightRecorder, history: History | None, window: Window
) -> None:
    target, profile = capture.target, capture.profile
    if history is None or history.obstacle:
        raise _not_recorded(capture.target, flight.settings, history)
    parts = await _parts(capture, flight, history, window)
    if not parts:
        raise _outside_recording(history, window)
    collector = PartsCollector(capture, target, capture.stop)
    collector.prepend(parts)
    if history.ended_at and history.ended_at <= window.until + _GAP_SECONDS:
        await flight.catch_up(history, window.until)
        collector.process.exit = history.exit
    profile.elapsed = sum(part.elapsed for part in parts)
    # No recording is missing for the time after its end.
    until = min(window.until, history.ended_at or window.until)
    if until - window.since - profile.elapsed > _GAP_SECONDS:
        profile.partial = True
        stretches = [f"{_clock(part.since)} to {_clock(part.until)}" for part in parts[-_STRETCHES_NAMED:]]
        capture.warn(
            WarningCode.PARTLY_RECORDED,
            f"The recording of pid {target.pid} covers {format_seconds(profile.elapsed)} of the "
            f"{format_seconds(window.until - window.since)} asked for"
            f"{', lastly' if len(parts) > _STRETCHES_NAMED else ':'} {' and '.join(stretches)} UTC.",
        )
    if (rate := sum(part.counts["ticks"] for part in parts) / profile.elapsed) < 0.8 * RECORDING_RATE:
        capture.warn(
            WarningCode.RATE_CAPPED,
            f"Pid {target.pid} was recorded at {rate:.0f} Hz, not {RECORDING_RATE} Hz, to keep the cost of "
            "recording within its budgets.",
        )
    await asyncio.to_thread(assemble, capture, [SampledProcess(collector, None, SourceText(capture, target))])


async def mark_start(capture: Capture, flight: FlightRecorder) -> AddPast:
    """The time of `before` ends now. Waits until the recording has reached it."""
    now = time.monotonic()
    if history := flight.get(str(capture.target.key)):
        await flight.catch_up(history, now)
    return partial(_add_time_before, capture, flight, now)


async def _add_time_before(
    capture: Capture, flight: FlightRecorder, start: float, sampled: list[SampledProcess]
) -> float:
    """Puts what was recorded before `start` in front of a capture's samples. Returns the seconds added."""
    window, added = Window(start - (capture.options.before or 0), start), 0.0
    for collector, *_ in sampled:
        history = flight.get(str(collector.target.key))
        parts = await _parts(capture, flight, history, window) if history else []
        if parts and isinstance(collector, PartsCollector):
            collector.prepend(parts)
            added = max(added, sum(part.elapsed for part in parts))
            continue
        missing = "py-spy's samples can't be joined to its recording" if parts else "it has no recording"
        detail = f"The time before the capture is missing for pid {collector.target.pid}, because {missing}."
        capture.warn(WarningCode.PARTLY_RECORDED, detail)
    return added


async def _parts(
    capture: Capture, flight: FlightRecorder, history: History, window: Window
) -> list[SampledPart]:
    await flight.catch_up(history, window.until)
    if history.probe is None:
        return []
    if not history.exit:
        window = window._replace(since=max(window.since, time.monotonic() - history.keep))
    chunks = history.ring.chunks_between(*window) if window.since < window.until else []
    return await asyncio.to_thread(
        parts_between, chunks, *window, history.probe, capture.options.kind, capture.samples
    )


def _clock(monotonic: float) -> str:
    return f"{wall_time(monotonic):%H:%M:%S}"


def _not_recorded(target: TargetProcess, settings: AgentSettings, history: History | None) -> FleetprofError:
    if history:
        remedy = "Recording needs the builtin sampler. A capture with a duration can use py-spy instead."
        return FleetprofError(
            ErrorCode.NOT_RECORDED, f"Pid {target.pid} can't be recorded: it {history.obstacle}.", remedy
        )
    command = shlex.join(["fleetprof", "recorders", "add", "NAME", "--match", printable(_match_for(target))])
    allow = f"start the agent (or `fleetprof up`) with {RECORDING.flag}, and "
    first = "" if settings.allow_recording else allow
    return FleetprofError(
        ErrorCode.NOT_RECORDED,
        f"Pid {target.pid} is not recorded on node {settings.node_id}, so its past is unknown.",
        f"To record it from now on, {first}run `{command}`.",
    )


def _match_for(target: TargetProcess) -> str:
    """A part of its command line that its peers and its successors are likely to share."""
    words = target.command.split()
    named = (word for word in words if not word.startswith("-") and "python" not in word.rpartition("/")[2])
    program = next(named, words[0] if words else "").rpartition("/")[2]
    return shorten(program, 100).rstrip("…") or "python"


def _outside_recording(history: History, window: Window) -> FleetprofError:
    pid, since = history.target.pid, history.ring.since
    since = since if since is None or history.exit else max(since, time.monotonic() - history.keep)
    start = f"{wall_time(window.since):%Y-%m-%d %H:%M:%S}"
    asked = f"Pid {pid} was not recorded from {start} to {_clock(window.until)} UTC."
    end = history.ring.until
    if since is None:
        return FleetprofError(
            ErrorCode.NOT_RECORDED, f"{asked} Its recording is only starting.", "Try again shortly."
        )
    return FleetprofError(
        ErrorCode.NOT_RECORDED,
        f"{asked} Its recording covers {_clock(since)} to {_clock(end)} UTC.",
        "Ask for a time within that. To see further back from now on, give its recorder a longer --keep.",
    )
