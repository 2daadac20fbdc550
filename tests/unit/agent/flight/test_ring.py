"""A ring of made-up messages: a second each, with 10 samples of a function that is named for its second."""

import random
import time
from types import SimpleNamespace

import pytest

from fleetprof.model.recorders import RECORDING_RATE
from fleetprof_workers.agent.flight import budget
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.ring import Ring
from fleetprof_workers.agent.flight.window import parts_between
from fleetprof_workers.probe.capture.sample_store import SampleStore
from support.flight_messages import Messages


def filled(ring, seconds, start=0.0):
    messages = Messages()
    for second in seconds:
        ring.add(messages.at(start + second, [(f"at_{second}", "/app/a.py", 1)], restarts=second % 5 == 0))
    return ring


def weights(ring, since, until):
    parts = parts_between(ring.chunks_between(since, until), since, until, {}, "wall", SampleStore())
    return [{part.store.stacks[run.stack][0].function: run.weight for run in part.runs[1]} for part in parts]


def test_any_window_has_exactly_its_own_time():
    ring, chance = filled(Ring(), range(23)), random.Random(1)
    for _ in range(100):
        # Its ends fall between samples too.
        since, until = (hundredth / 100 for hundredth in sorted(chance.sample(range(2300), 2)))
        expected = {
            f"at_{n}": overlap for n in range(23) if (overlap := min(until, n + 1) - max(since, n)) > 0
        }

        if until - since > 0.15:
            assert weights(ring, since, until) == [pytest.approx(expected)]


def test_a_gap_starts_a_new_part_and_old_chunks_leave_no_trace():
    ring = filled(Ring(), [*range(10), *range(15, 20)])
    ring.drop_before(7)

    assert [list(part) for part in weights(ring, 0, 99)] == [
        [f"at_{n}" for n in range(at, at + 5)] for at in (5, 15)
    ]
    ring.seal()
    ring.drop_before(20)
    assert (ring.size, ring.since) == (0, None)


def test_short_of_memory_the_rate_falls_and_the_oldest_goes_but_last_words_stay():
    start = time.monotonic() - 400
    recorders = [SimpleNamespace(keep=900)]
    live = History(None, "live", recorders, filled(Ring(), range(100, 400), start))
    dead = History(
        None, "dead", recorders, filled(Ring(), range(31), start), ended_at=start + 31, held_until=1e12
    )
    allowed = (live.size + dead.size) * 0.8
    limits = budget.Budget(
        SimpleNamespace(recording_cpu_budget=1, recording_memory_bytes=allowed / budget._RING_SHARE)
    )
    limits.enforce([live, dead])

    assert limits.used_bytes == live.size + dead.size <= allowed
    assert start + 100 < live.ring.since < start + 300
    assert dead.ring.since == start
    assert live.wanted_rate < RECORDING_RATE


def test_short_of_memory_a_small_recording_keeps_its_rate_and_its_past():
    start, recorders = time.monotonic() - 400, [SimpleNamespace(keep=900)]
    large = History(None, "large", recorders, filled(Ring(), range(100, 400), start))
    small = History(None, "small", recorders, filled(Ring(), range(20), start))
    allowed = (large.size + small.size) * 0.8
    budget.Budget(
        SimpleNamespace(recording_cpu_budget=1, recording_memory_bytes=allowed / budget._RING_SHARE)
    ).enforce([large, small])

    assert (small.wanted_rate, small.ring.since) == (RECORDING_RATE, start)
    assert large.wanted_rate < RECORDING_RATE
