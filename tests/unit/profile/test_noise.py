import random
from math import comb

import pytest

from fleetprof.profile.noise import holm_threshold, p_value, variance_inflation
from support.fleet_profiles import app, in_order, process


def fisher(hits, trials, other_hits, other_trials):
    """Twice the exact one-sided p-value that the first has so many."""
    both = hits + other_hits
    tail = sum(comb(trials, k) * comb(other_trials, both - k) for k in range(hits, min(both, trials) + 1))
    return 2 * tail / comb(trials + other_trials, both)


@pytest.mark.parametrize(
    "table", [(300, 1000, 200, 1000), (30, 100, 12, 100), (12, 50, 40, 500), (10, 300, 0, 300)]
)
def test_the_p_value_is_near_fishers_exact_test(table):
    assert 0.7 < p_value(*table) / fisher(*table) < 1.4


@pytest.mark.parametrize("table", [(0, 10, 0, 10), (10, 10, 10, 10), (0, 0, 5, 10), (20, 100, 40, 200)])
def test_equal_or_empty_counts_are_no_evidence(table):
    assert p_value(*table) == 1


def test_holm_steps_down_and_stops_at_the_first_miss():
    assert holm_threshold([0.04, 0.001, 0.016, 0.03], 0.05) == 0.016
    assert holm_threshold([0.03, 0.03], 0.05) < 0


def measured(profile):
    return variance_inflation(profile, profile.processes[0])


def test_variance_inflation_follows_how_often_samples_repeat():
    seed = random.Random(1)

    def mean(repeat):
        return sum(measured(in_order(seed, {"a": 1, "b": 1, "c": 1}, 1200, repeat)) for _ in range(20)) / 20

    assert mean(0) < 1.2
    # In theory (1 + repeat) / (1 - repeat), which is 9.
    assert 7 < mean(0.8) < 12


def test_a_steady_cycle_has_no_variance_inflation():
    assert measured(process({"MainThread": [([app("a")], 2), ([app("b")], 8)] * 100})) == 1
