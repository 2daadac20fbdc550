"""Finds in the last seconds of a recording what an ended process was doing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from fleetprof.profile.meaning.application import is_in_request, is_in_top_function, own_frames, since_fork
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.entry_points import with_application
from fleetprof.profile.model import Frame, LastSeen, Process, Profile, StackTable
from fleetprof_workers.agent.flight.stalls import StallWatch
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers.builtin.reader.messages import Progress

# A signal handler, a traceback and the interpreter's shutdown can take up so much of the end.
_SHUTDOWN_SECONDS = 2.0
# A thread whose samples end this much before the others' had finished by itself.
_FINISHED_SECONDS = 0.3
# Shares of a core: above the first a thread does more than poll, and above the second it seldom sleeps.
_WORKING_SHARE, _SPINNING_SHARE = 0.02, 0.5
_MAX_FRAMES = 256

Stack = tuple[Frame, ...]


class _Run(NamedTuple):
    stack: Stack
    # No earlier than its first sample.
    since: float
    until: float


@dataclass
class _Trail:
    """One thread's samples, since the last gap in the recording."""

    name: str = ""
    runs: list[_Run] = field(default_factory=list)
    recent_cpu_seconds: float = 0.0


def last_seen(
    target: Target, messages: Sequence[Progress], ended_at: float | None, *, was_abrupt: bool
) -> LastSeen | None:
    """Unless the end `was_abrupt`, Python ran on to shut down, and those samples are passed over."""
    trails = [trail for trail in _trails(messages) if trail.runs]
    if not trails:
        return None
    packages = _packages(target, (trail.runs[-1].stack for trail in trails))
    end = max(trail.runs[-1].until for trail in trails)

    @cache
    def is_idle(stack: Stack) -> bool:
        return classify(stack, packages).status == "idle"

    @cache
    def place(stack: Stack) -> object:
        own = own_frames(stack, packages)
        return (is_idle(stack), *own[:-1], own[-1].function, own[-1].file) if own else stack

    def rank(trail: _Trail) -> tuple[bool, bool, float, bool, bool]:
        """The thread that has work and ran most. One that sleeps between its rounds has none."""
        stack, is_main = trail.runs[-1].stack, trail.name == "MainThread"
        own, share = own_frames(stack, packages), trail.recent_cpu_seconds / _SHUTDOWN_SECONDS
        share = share if share >= _WORKING_SHARE else 0.0
        rests = not share and own[-1:] == [stack[-1]] and is_in_top_function(stack, packages)
        if is_idle(stack) or (rests and not is_in_request(stack)):
            return False, False, 0.0, False, is_main
        return True, bool(own), share, any(run.stack != stack for run in trail.runs), is_main

    # The main thread's stack is the first to go in a shutdown.
    alive = [t for t in trails if t.name == "MainThread" or t.runs[-1].until >= end - _FINISHED_SECONDS]
    for trail in alive:
        for index in reversed(range(len(trail.runs))):
            stack, _, until = trail.runs[index]
            if was_abrupt or until < end - _SHUTDOWN_SECONDS:
                break
            if is_idle(stack) or own_frames(stack, packages):
                del trail.runs[index + 1 :]
                break
    trail = max(alive, key=rank)
    stack, since, until = trail.runs[-1]
    for run in reversed(trail.runs):
        if place(run.stack) != place(stack):
            break
        since = run.since
    return _seen(trail.name, stack, until, until - since, ended_at)


def last_stuck(
    target: Target, messages: Sequence[Progress], ended_at: float, at_least: float, *, was_abrupt: bool
) -> LastSeen | None:
    """The thread that had been stuck for longest as the process ended, if for `at_least` seconds."""
    watch, found = StallWatch(target), None
    # By thread, the last time that it woke and slept again.
    woke_at: dict[int, float] = defaultdict(lambda: -math.inf)
    last_moment = messages[-1]["until"] if messages else 0.0
    for progress in messages:
        until, threads = progress["until"], progress["threads"]
        if until >= last_moment - _FINISHED_SECONDS:
            threads = [thread | {"has_exited": False} for thread in threads]
        watch.add(progress | {"threads": threads})
        if until >= last_moment - (_FINISHED_SECONDS if was_abrupt else _SHUTDOWN_SECONDS):
            for stall in watch.stalls(until):
                # A healthy loop that mostly sleeps is at one line in every sample too, but it keeps waking.
                unbroken = math.inf if is_in_request(stall.frames) else until - woke_at[stall.thread_id]
                seconds = min(stall.seconds, unbroken)
                if seconds >= (found.stayed_seconds if found else at_least):
                    found = _seen(
                        stall.thread, stall.frames, progress.get("seen_at", until), seconds, ended_at
                    )
        for thread in threads:
            awake = thread["cpu_seconds"] + thread["run_queue_seconds"]
            if 0 < awake < _SPINNING_SHARE * (until - progress["since"]):
                woke_at[thread["thread_id"]] = until
    return found


def _seen(thread: str, stack: Sequence[Frame], at: float, stayed: float, ended_at: float | None) -> LastSeen:
    return LastSeen(
        thread=thread,
        frames=list(since_fork(stack)[-_MAX_FRAMES:]),
        seconds_before=None if ended_at is None else round(max(ended_at - at, 0.0), 3),
        stayed_seconds=round(max(stayed, 0.0), 2),
    )


def _trails(messages: Sequence[Progress]) -> Iterable[_Trail]:
    trails: dict[int, _Trail] = defaultdict(_Trail)
    frames: list[Frame] = []
    stacks: list[Stack] = []
    previous_until = None
    for progress in messages:
        if progress.get("restarts"):
            frames, stacks = [], []
        if progress["since"] != previous_until:
            trails.clear()
        previous_until = progress["until"]
        frames += map(Frame._make, progress["frames"])
        stacks += (tuple(map(frames.__getitem__, stack)) for stack in progress["stacks"])
        for thread in progress["threads"]:
            trail = trails[thread["thread_id"]]
            trail.name = thread["name"] or trail.name
            if progress["until"] > messages[-1]["until"] - _SHUTDOWN_SECONDS:
                trail.recent_cpu_seconds += thread["cpu_seconds"]
            at = thread.get("seen_until", progress["until"]) - sum(run[2] for run in thread["runs"])
            for number, samples, seconds in thread["runs"]:
                if stacks[number]:
                    until = min(at + seconds, progress.get("seen_at", math.inf))
                    trail.runs.append(_Run(stacks[number], at + seconds / samples, until))
                at += seconds
    return trails.values()


def _packages(target: Target, stacks: Iterable[Stack]) -> tuple[str, ...]:
    profile = Profile(kind="wall", unit="seconds", processes=[Process(pid=0, command=target.command)])
    table = StackTable(profile)
    for stack in stacks:
        table.stack(stack)
    return with_application(profile).packages
