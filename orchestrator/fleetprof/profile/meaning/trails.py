"""Chooses where an ended process was last seen, from its threads' last samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from fleetprof.profile.meaning.application import is_in_request, is_in_top_function, own_frames, since_fork
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.entry_points import with_application
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.process_exit import LastSeen
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.timeline import timed_runs

# A signal handler, a traceback and the interpreter's shutdown can take this long.
SHUTDOWN_SECONDS = 2.0
# A thread whose samples end this much before the others' had finished by itself.
FINISHED_SECONDS = 0.3
# Above this share of a core, a thread does more than poll.
_WORKING_SHARE = 0.02
# A thread's CPU time is reported this often.
_READING_SECONDS = 1.0
_MAX_FRAMES = 256

Stack = tuple[StackFrame, ...]


class StackSpan(NamedTuple):
    stack: Stack
    # No earlier than its first sample.
    since: float
    until: float
    request: str = ""


@dataclass
class Trail:
    """One thread's samples, since the last gap in the recording."""

    name: str = ""
    runs: list[StackSpan] = field(default_factory=list)
    recent_cpu_seconds: float = 0.0
    ran_until: float = -math.inf


def last_seen_in(
    trails: Sequence[Trail], packages: tuple[str, ...], ended_at: float | None, *, was_abrupt: bool
) -> LastSeen:
    """Unless the end `was_abrupt`, Python ran on to shut down, and those samples are passed over."""
    end = max(trail.runs[-1].until for trail in trails)

    @cache
    def is_idle(stack: Stack) -> bool:
        return classify(stack, packages).status == "idle"

    @cache
    def place(stack: Stack) -> object:
        own = own_frames(stack, packages)
        return (is_idle(stack), *own[:-1], own[-1].function, own[-1].file) if own else stack

    def rank(trail: Trail) -> tuple[bool, bool, float, bool, bool]:
        """Prefers the thread that had work and ran most. One that sleeps between rounds has no work."""
        stack, is_main = trail.runs[-1].stack, trail.name == "MainThread"
        own, share = own_frames(stack, packages), trail.recent_cpu_seconds / SHUTDOWN_SECONDS
        share = share if share >= _WORKING_SHARE else 0.0
        rests = not share and own[-1:] == [stack[-1]] and is_in_top_function(stack, packages)
        if is_idle(stack) or (rests and not is_in_request(stack)):
            return False, False, 0.0, False, is_main
        return True, bool(own), share, any(run.stack != stack for run in trail.runs), is_main

    # The main thread's stack is the first to go in a shutdown.
    alive = [t for t in trails if t.name == "MainThread" or t.runs[-1].until >= end - FINISHED_SECONDS]
    for trail in alive:
        for index in reversed(range(len(trail.runs))):
            stack, _, until, _ = trail.runs[index]
            if was_abrupt or until < end - SHUTDOWN_SECONDS:
                break
            if is_idle(stack) or own_frames(stack, packages):
                del trail.runs[index + 1 :]
                break
    trail = max(alive, key=rank)
    stack, since, until, request = trail.runs[-1]
    for run in reversed(trail.runs):
        if place(run.stack) != place(stack):
            break
        since = run.since
    kept_running = trail.ran_until > max(since + _READING_SECONDS, until - 2 * _READING_SECONDS)
    stayed = until - (since if kept_running else max(since, trail.ran_until))
    seen = seen_at(trail.name, stack, until, stayed, ended_at)
    seen.kept_running, seen.request = kept_running, request
    return seen


def seen_at(
    thread: str, stack: Sequence[StackFrame], at: float, stayed: float, ended_at: float | None
) -> LastSeen:
    return LastSeen(
        thread=thread,
        frames=list(since_fork(stack)[-_MAX_FRAMES:]),
        seconds_before=None if ended_at is None else round(max(ended_at - at, 0.0), 3),
        stayed_seconds=round(max(stayed, 0.0), 2),
    )


def complete_earlier_exits(profile: Profile) -> None:
    """Earlier releases stored no `last_seen`. Their samples give the place, but none of its times."""
    earlier = [(process, process.exit) for process in profile.processes if process.exit]
    packages = with_application(profile).packages if earlier else ()
    for process, ended in earlier:
        ended.is_death = ended.code != 0 or bool(ended.missed_timeout)
        if trails := [_stored_trail(profile, process, thread) for thread in process.threads if thread.dump]:
            ended.last_seen = last_seen_in(trails, packages, None, was_abrupt=ended.was_abrupt)
            ended.last_seen.stayed_seconds = 0.0


def _stored_trail(profile: Profile, process: ProfiledProcess, thread: Thread) -> Trail:
    """Its dump is its last stack, at time 0. Only a wall profile's runs cover the time without gaps."""
    assert thread.dump
    runs, until = [StackSpan(tuple(profile.frames_of(thread.dump.stack)), 0.0, 0.0)], 0.0
    for stack, _, seconds in reversed((profile.kind == "wall" and timed_runs(thread)) or []):
        runs.append(StackSpan(tuple(profile.frames_of(stack)), until - seconds, until))
        until -= seconds
    # Its CPU time is of the whole result, so it doesn't count if the thread had come to rest.
    recent = [run.stack for run in runs if run.until > -SHUTDOWN_SECONDS]
    rested = len(recent) > 1 and len(set(recent)) == 1 and not thread.dump.active
    share = (thread.cpu_seconds or 0.0) / process.elapsed if process.elapsed and not rested else 0.0
    return Trail(thread.name, runs[::-1], share * SHUTDOWN_SECONDS)
