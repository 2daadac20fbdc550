"""Finds in the last seconds of a recording what an ended process was doing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fleetprof.profile.frames.native import python_frames
from fleetprof.profile.meaning.application import is_in_request
from fleetprof.profile.meaning.entry_points import packages_of
from fleetprof.profile.meaning.trails import (
    FINISHED_SECONDS,
    SHUTDOWN_SECONDS,
    Stack,
    StackSpan,
    Trail,
    last_seen_in,
    seen_at,
)
from fleetprof.profile.process_exit import LastSeen
from fleetprof.profile.samples import StackFrame
from fleetprof_workers.agent.flight.exit_watch import SigtermHandler
from fleetprof_workers.agent.flight.interrupted_calls import was_cut_short
from fleetprof_workers.agent.flight.stalls import StallWatch, ThreadStall, requests_in
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import SampleReport

# Above this share of a core, a thread seldom sleeps.
_SPINNING_SHARE = 0.5


def last_seen(
    target: TargetProcess, messages: Sequence[SampleReport], ended_at: float | None, *, was_abrupt: bool
) -> LastSeen | None:
    trails = [trail for trail in _trails(messages).values() if trail.runs]
    if not trails:
        return None
    packages = packages_of(target.command, (trail.runs[-1].stack for trail in trails))
    return last_seen_in(trails, packages, ended_at, was_abrupt=was_abrupt)


def interrupted_stalls(
    target: TargetProcess, messages: Sequence[SampleReport], at_least: float, handler: SigtermHandler | None
) -> list[tuple[ThreadStall, float]]:
    """Like `last_stalls`, but without those whose long call may have returned, and so ended the process."""
    stalls = list(last_stalls(target, messages, at_least, was_abrupt=False))
    trails = _trails(messages) if stalls else {}
    packages = packages_of(target.command, (stall.frames for stall, _ in stalls))
    return [(stall, at) for stall, at in stalls if was_cut_short(stall, trails, packages, handler)]


def longest_stall(stalls: Iterable[tuple[ThreadStall, float]], ended_at: float) -> LastSeen | None:
    if not (found := max(stalls, key=lambda each: (each[0].seconds, each[1]), default=None)):
        return None
    stall, at = found
    seen = seen_at(stall.thread, stall.frames, at, stall.seconds, ended_at)
    return replace(seen, request=stall.request)


def last_stalls(
    target: TargetProcess, messages: Sequence[SampleReport], at_least: float, *, was_abrupt: bool
) -> Iterator[tuple[ThreadStall, float]]:
    """The threads that had been stuck for `at_least` seconds at the end, and when each was seen so."""
    watch = StallWatch(target)
    # By thread, the last time that it woke and slept again.
    woke_at: dict[int, float] = defaultdict(lambda: -math.inf)
    last_moment = messages[-1]["until"] if messages else 0.0
    for message in messages:
        until, threads = message["until"], message["threads"]
        if until >= last_moment - FINISHED_SECONDS:
            threads = [thread | {"has_exited": False} for thread in threads]
        watch.add(message | {"threads": threads})
        if until >= last_moment - (FINISHED_SECONDS if was_abrupt else SHUTDOWN_SECONDS):
            for stall in watch.stalls(until):
                # A healthy loop that mostly sleeps is at one line in every sample too, but it keeps waking.
                unbroken = math.inf if is_in_request(stall.frames) else until - woke_at[stall.thread_id]
                seconds = min(stall.seconds, unbroken)
                if seconds >= at_least:
                    yield stall._replace(seconds=seconds), message.get("seen_at", until)
        for thread in threads:
            awake = thread["cpu_seconds"] + thread["run_queue_seconds"]
            if 0 < awake < _SPINNING_SHARE * (until - message["since"]):
                woke_at[thread["thread_id"]] = until


def _trails(messages: Sequence[SampleReport]) -> dict[int, Trail]:
    trails: dict[int, Trail] = defaultdict(Trail)
    frames: list[StackFrame] = []
    stacks: list[Stack] = []
    requests: dict[int, str] = {}
    previous_until = None
    for message in messages:
        if message.get("restarts"):
            frames, stacks, requests = [], [], {}
        requests |= requests_in(message, len(stacks))
        if message["since"] != previous_until:
            trails.clear()
        previous_until = message["until"]
        frames += map(StackFrame._make, message["frames"])
        stacks += (python_frames(map(frames.__getitem__, stack)) for stack in message["stacks"])
        for thread in message["threads"]:
            trail = trails[thread["thread_id"]]
            trail.name = thread["name"] or trail.name
            if message["until"] > messages[-1]["until"] - SHUTDOWN_SECONDS:
                trail.recent_cpu_seconds += thread["cpu_seconds"]
            # The last message has the time that it took to die.
            if thread["cpu_seconds"] and message is not messages[-1]:
                trail.ran_until = message["until"]
            at = thread.get("seen_until", message["until"]) - sum(run[2] for run in thread["runs"])
            for number, samples, seconds in thread["runs"]:
                if stacks[number]:
                    until = min(at + seconds, message.get("seen_at", math.inf))
                    trail.runs.append(
                        StackSpan(stacks[number], at + seconds / samples, until, requests.get(number, ""))
                    )
                at += seconds
    return trails
