import random

import pytest

from fleetprof.model.options import CaptureOptions
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.capture.budget import NodeBudget
from fleetprof_workers.probe.samplers.pyspy.rate_limit import RateLimit


def simulate(tick_seconds, *, cores=4.0, **options):
    """A minute of ticks at random times. Gives the share of a core, and each run's rate."""
    settings = AgentSettings.model_construct(max_rate=1000, max_pause=0.3)
    limit, chance = RateLimit(CaptureOptions(**options), settings, NodeBudget(cores)), random.Random(1)
    limit.estimate([1])
    now = total = 0.0
    rates = []
    while now < 60:
        rates.append(limit.start_run())
        age = spent = 0.0
        while now + age < 60 and not limit.is_exceeded(age, spent):
            reading_at = age + 0.1
            while age < reading_at:
                age, spent = age + max(chance.expovariate(rates[-1]), tick_seconds), spent + tick_seconds
        now, total = now + age, total + spent
    return total / now, rates


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 0.25),
        ({"sampling": "pausing"}, 0.05),
        ({"sampling": "pausing", "rate": 1000}, 0.3),
        ({"rate": 1000, "cores": 0.4}, 0.4),
    ],
)
def test_a_costly_target_is_brought_within_each_limit_in_a_few_runs(options, share):
    used, rates = simulate(0.005, **options)

    assert share / 2 < used < share
    assert 1 < len(rates) < 10


def test_a_cheap_target_keeps_its_rate_in_one_run():
    assert simulate(0.0003)[1] == [100]
    assert simulate(0.0003, sampling="pausing")[1] == [100]


def test_the_lowest_rate_is_not_restarted():
    assert simulate(0.3, sampling="pausing")[1].count(1) == 1
