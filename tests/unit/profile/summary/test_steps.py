from bisect import bisect
from itertools import accumulate, groupby
from random import Random

import pytest

from fleetprof.profile.meaning.steps import steps_of
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.summary.summarize import summarize_batch
from support.fleet_profiles import ALL_REDUCE, SITE, app, process
from support.profiles import merge


def torch(function, file):
    return StackFrame(function, f"{SITE}/torch/{file}.py", 1)


DATA = [app("train"), torch("_BaseDataLoaderIter.__next__", "utils/data/dataloader")]
FORWARD = [app("train"), torch("Module._call_impl", "nn/modules/module")]
BACKWARD = [app("train"), torch("Tensor.backward", "_tensor")]
OPTIMIZER = [app("train"), torch("Adam.step", "optim/adam")]


def rank(runs, number=0):
    profile = process({"MainThread": runs}, kind="wall", pid=number + 1, labels={"rank": str(number)})
    profile.processes[0].steps = steps_of(profile, profile.processes[0])
    return profile


def test_an_optimizer_that_most_samples_miss_still_marks_the_steps():
    rounds = [(FORWARD, 2), (BACKWARD, 3)] * 4
    steps = (
        rank([run for n in range(20) for run in rounds + [(OPTIMIZER, 1)] * (n % 5 < 2)]).processes[0].steps
    )

    assert steps.seconds == pytest.approx(0.204, abs=0.002)


@pytest.mark.parametrize(
    "spoilt",
    [
        [(FORWARD, 2), (BACKWARD, 10), (OPTIMIZER, 4)],
        [(FORWARD, 2), (BACKWARD, 4), (FORWARD, 2), (BACKWARD, 7), (OPTIMIZER, 1)],
    ],
)
def test_a_late_sample_that_hides_a_pass_or_shortens_the_optimizer_does_not_halve_the_step(spoilt):
    step = [(FORWARD, 2), (BACKWARD, 4)] * 2 + [(OPTIMIZER, 4)]

    assert rank(step * 3 + spoilt + step * 3).processes[0].steps.seconds == pytest.approx(0.16)


def test_passes_inside_an_optimizers_closure_and_recomputed_modules_keep_their_phase():
    step = [(OPTIMIZER + FORWARD, 10), (OPTIMIZER + BACKWARD + FORWARD, 20), (OPTIMIZER, 5)]

    assert rank(step * 5).processes[0].steps.phases == {"backward": 0.2, "forward": 0.1, "optimizer": 0.05}


@pytest.mark.parametrize("extra", [0, 30])
def test_the_rank_that_the_others_wait_for_is_named_with_its_phase(extra):
    def step(is_slow):
        return [
            (DATA, 5 + extra * is_slow),
            (FORWARD, 10),
            (BACKWARD, 20),
            (ALL_REDUCE, 1 + extra * (not is_slow)),
        ]

    summary = summarize_batch(merge("wall", [rank(step(number == 2) * 8, number) for number in range(4)]))
    slow = [each.evidence for each in summary.findings if each.code == "slow_rank"]

    assert [(each["rank"], each["phase"], each["seconds"]) for each in slow] == [(2, "data", 0.3)] * bool(
        extra
    )


def sampled(lengths, random, ticks=1000):
    """A loop whose phases last so many ticks, with one sample at a random moment of each tick."""
    ends, stacks = list(accumulate(lengths)), [DATA, FORWARD, BACKWARD, OPTIMIZER]
    moments = ((tick + random.random()) % ends[-1] for tick in range(ticks))
    return [(stacks[phase], len(list(run))) for phase, run in groupby(bisect(ends, at) for at in moments)]


def test_phases_that_samples_miss_give_a_right_length_or_none():
    random, found = Random(7), 0
    for _ in range(300):
        lengths = [10 ** random.uniform(-1, 1.3) for _ in range(4)]
        if steps := rank(sampled(lengths, random)).processes[0].steps:
            found += 1
            assert steps.seconds == pytest.approx(sum(lengths) / 100, rel=0.1), lengths

    assert found > 180
