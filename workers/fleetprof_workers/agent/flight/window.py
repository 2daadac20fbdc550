"""Cuts a stretch of time out of a ring's chunks."""

import math
from collections.abc import Iterable
from typing import cast

from fleetprof.profile.timeline import runs_between
from fleetprof_workers.agent.flight.ring import Chunk
from fleetprof_workers.probe.capture.sample_store import SampleStore
from fleetprof_workers.probe.samplers.builtin.parts import SampledPart
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    Counts,
    Dumped,
    Run,
    SampleReport,
    ThreadDump,
)


def parts_between(
    chunks: Iterable[Chunk], since: float, until: float, probe: Dumped, kind: str, store: SampleStore
) -> list[SampledPart]:
    """One part for each unbroken stretch. A part's dump has each thread's last stack in it."""
    parts: list[SampledPart] = []
    previous_until = None
    for chunk in chunks:
        if chunk.since != previous_until:
            parts.append(SampledPart(probe, kind, store, is_past=True))
        previous_until = chunk.until
        for message in chunk.messages():
            parts[-1].add_stacks(message)
            if message["until"] > since and message["since"] < until:
                parts[-1].add_samples(_clipped(message, since, until))
    parts = [part for part in parts if part.counts["ticks"] and part.elapsed]
    for part in parts:
        part.dumped = probe | {"threads": _last_stacks(part) if part is parts[-1] else []}
    return parts


def _last_stacks(part: SampledPart) -> list[ThreadDump]:
    # All threads of a process that has died are seen to exit at once.
    last = part.intervals[-1]
    return [
        ThreadDump(
            thread_id=thread_id,
            name=thread["name"],
            frames=list(part.last_stacks[thread_id][0]),
            labels=part.last_stacks[thread_id][1],
            waited_seconds=round(part.until - part.ran_until[thread_id], 2),
            locals=None,
            fingerprint=None,
            owns_gil=False,
            state="R" if thread["activity"] == "running" else "S",
            activity=thread["activity"],
            wait_channel=None,
        )
        for thread_id, thread in part.threads.items()
        if thread_id in part.last_stacks and (not thread["has_exited"] or thread_id in last.threads)
    ]


def _clipped(message: SampleReport, since: float, until: float) -> SampleReport:
    """What a message holds is taken to be spread evenly over its time."""
    since, until = max(since, message["since"]), min(until, message["until"])
    length = message["until"] - message["since"]
    if until - since >= length:
        return message
    start, end = (since - message["since"]) / length, (until - message["since"]) / length
    share = end - start

    for thread in message["threads"]:
        thread["runs"] = _clip_by_time(thread["runs"], start, end)
        count = sum(samples for _, samples, _ in thread["cpu_runs"])
        thread["cpu_runs"] = list(runs_between(thread["cpu_runs"], round(start * count), round(end * count)))
        thread["cpu_seconds"] *= share
        thread["run_queue_seconds"] *= share
        thread["readings"] = {name: round(count * share) for name, count in thread["readings"].items()}
    loops = message["event_loops"]["loops"] if "event_loops" in message else []
    for _, loop in loops:
        loop["readings"] = round(loop["readings"] * share)
        loop["blocked"] = [(stack, kept) for stack, n in loop["blocked"] if (kept := round(n * share))]
        loop["slow"] = [(stack, kept) for stack, n in loop["slow"] if (kept := round(n * share))]
    message["repeats"] = [(text, frame, round(n * share)) for text, frame, n in message.get("repeats", ())]
    # They may have been outside the window.
    message["spans"] = []
    counts = cast(dict[str, float], message["counts"])
    message["counts"] = cast(Counts, {name: count * share for name, count in counts.items()})
    message["cpu_seconds"] *= share
    message["since"], message["until"] = since, until
    return message


def _clip_by_time(runs: list[Run], start: float, end: float) -> list[Run]:
    """`start` and `end` are shares of the runs' time. At a low rate, whole samples would be too coarse."""
    total = sum(seconds for _, _, seconds in runs)
    kept: list[Run] = []
    at = 0.0
    for stack, samples, seconds in runs:
        if (inside := min(at + seconds, end * total) - max(at, start * total)) > 0:
            kept.append((stack, math.ceil(round(samples * inside / seconds, 6)), inside))
        at += seconds
    return kept
