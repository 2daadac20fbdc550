import asyncio
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.profile.model import Segment
from fleetprof.profile.samples import RARE_STACKS, StackFrame
from fleetprof_workers.agent.flight.ring import Ring
from fleetprof_workers.agent.flight.window import parts_between
from fleetprof_workers.probe.capture.folding import fold
from fleetprof_workers.probe.capture.sample_store import SampleLimits, SampleStore
from fleetprof_workers.probe.samplers.pyspy.output import PySpyOutput, SampledThread
from fleetprof_workers.probe.samplers.pyspy.results import Samples
from support.flight_messages import Messages

FRAMES = [StackFrame(name, "/srv/app.py", 1) for name in "abcdef"]
MAIN = StackFrame("main", "/srv/app.py", 1)
HOT, LATE = ((MAIN, *FRAMES, StackFrame(name, "/srv/app.py", 1)) for name in ("hot", "late"))


def weights_by_stack(store, threads):
    weights = Counter()
    for runs in threads:
        for run in runs:
            weights[store.stacks[run.stack]] += run.weight
    return weights


@given(
    st.dictionaries(st.lists(st.sampled_from(FRAMES[:3]), min_size=1).map(tuple), st.integers(0, 9)),
    st.integers(1, 8),
    st.integers(1, 40),
)
def test_a_stack_stays_whole_or_ends_at_one_of_its_callers(weights, max_stacks, max_frames):
    stacks = list(weights)
    # The second time, some stacks are folded already.
    for limit in (2 * max_stacks, max_stacks):
        folded = fold(stacks, [weights[s] for s in stacks], (), max_stacks=limit, max_frames=max_frames)

        assert len(set(folded)) <= limit and sum(map(len, set(folded))) <= max_frames
        for before, after in zip(stacks, folded, strict=True):
            assert after == before or after == (*before[: len(after) - 1], RARE_STACKS)
            assert RARE_STACKS not in after[:-1]
        weights, earlier = Counter(), weights
        for before, after in zip(stacks, folded, strict=True):
            weights[after] += earlier[before]
        stacks = list(weights)


@pytest.mark.parametrize(
    "limits", [SampleLimits(stacks=400), SampleLimits(frames=4000), SampleLimits(runs=3000)], ids=str
)
def test_totals_stay_exact_and_hot_stacks_whole_even_if_they_come_late(limits):
    store, chance, given = SampleStore(limits), random.Random(1), Counter()
    threads = [store.new_runs() for _ in range(3)]
    for second in range(200):
        for runs in threads:
            stacks = [(MAIN, *chance.choices(FRAMES, k=9)) for _ in range(24)]
            stacks[::12] = [HOT, LATE if second >= 190 else HOT]
            given.update(stacks)
            store.add(runs, [(stack, 2, 0.25) for stack in stacks], second)
        assert len(store.stacks) <= limits.stacks and sum(map(len, store.stacks)) <= limits.frames
        assert sum(map(len, threads)) <= limits.runs

    weights = weights_by_stack(store, threads)
    assert [sum(runs.samples) for runs in threads] == [2 * 24 * 200] * 3
    assert [sum(runs.weights) for runs in threads] == [0.25 * 24 * 200] * 3
    assert (weights[HOT], weights[LATE]) == (0.25 * given[HOT], 0.25 * given[LATE])
    # The outer calls of the rare stacks are still told apart.
    under_a = sum(weight for stack, weight in weights.items() if stack[:2] == (MAIN, FRAMES[0]))
    assert under_a == pytest.approx(0.25 * sum(n for s, n in given.items() if s[1] == FRAMES[0]), rel=0.02)
    assert 0.5 < store.folded_share < 22 / 24


def test_within_its_limits_nothing_changes():
    store, stacks = SampleStore(), [HOT, LATE, HOT]
    store.add(runs := store.new_runs(), [(stack, 1, 0.5) for stack in stacks], 0)

    assert [store.stacks[run.stack] for run in runs] == stacks
    assert (store.folded_share, store.block_seconds) == (0, 0)


def test_too_many_runs_keep_their_stacks_their_blocks_of_time_and_the_last_order():
    store, given = SampleStore(SampleLimits(runs=500)), []
    runs = store.new_runs()
    for second in range(300):
        pair = [(frame,) for frame in FRAMES[second // 100 * 2 :][:2]]
        # One run goes on for many blocks.
        new = [pair[0]] * 10 if 23 <= second < 90 else pair * 5
        given += new
        store.add(runs, [(stack, 1, 0.1) for stack in new], second)

    kept = [store.stacks[run.stack] for run in runs for _ in range(run.samples)]
    assert len(runs) <= 500 and not store.folded_share and 1 <= store.block_seconds <= 8
    assert kept[-50:] == given[-50:]
    for stack in set(given):
        places = ([at for at, each in enumerate(order) if each == stack] for order in (kept, given))
        assert max(abs(now - then) for now, then in zip(*places, strict=True)) <= 10 * store.block_seconds


def test_the_parts_of_a_long_window_share_the_cap():
    ring, messages, chance = Ring(), Messages(), random.Random(1)
    for second in [*range(1500), *range(1600, 1700)]:
        last = [MAIN, *chance.choices(FRAMES, k=9)]
        ring.add(messages.at(second, last, restarts=second % 20 == 0))
    store = SampleStore(SampleLimits(stacks=100))
    parts = parts_between(ring.chunks_between(0, 2000), 0, 2000, {}, "wall", store)

    assert len(store.stacks) <= 100 and store.folded_share > 0.8
    assert [sum(run.weight for run in part.runs[1]) for part in parts] == [1500, 100]
    assert len(parts[0].intervals) < 1000
    assert sum(interval.threads[1] for interval in parts[0].intervals) == 15_000
    assert parts[-1].dumped["threads"][0]["frames"] == last


def test_py_spys_output_is_capped_too():
    store, chance = SampleStore(SampleLimits(stacks=100)), random.Random(1)
    samples = Samples(SimpleNamespace(samples=store), SimpleNamespace(kernel_id=int))
    thread = SampledThread(7, "worker", [chance.choices(range(6), k=9) for _ in range(1000)])
    asyncio.run(
        samples.add(PySpyOutput(FRAMES, [thread], 0), Segment(mode="pausing", elapsed=10, ticks=1000), 0)
    )

    assert len(store.stacks) <= 100
    assert (sum(samples.runs[7].samples), sum(samples.runs[7].weights)) == (1000, pytest.approx(10))
