import math
from types import SimpleNamespace

import pytest

from fleetprof.model.options import CaptureOptions
from fleetprof_workers.agent.capture.budget import NodeBudget
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.pyspy import cost_meter
from fleetprof_workers.agent.samplers.pyspy.cost_meter import Cost, CostMeter
from fleetprof_workers.agent.samplers.pyspy.planner import Plan, Planner, estimate_cost

COSTS = [50e-6 * 1.3**step for step in range(30)]


def planner(**options):
    return Planner(CaptureOptions(**options), max_rate=1000, max_pause=0.5)


def changes(plan, cost, cores=math.inf, **state):
    state = {"may_pause": True, "settled": True, "may_gain": True, **state}
    return planner().should_change(plan, Cost(cost, cost), cores, **state)


@pytest.mark.parametrize("cost", COSTS)
def test_an_automatic_plan_keeps_its_limits_and_is_stable(cost):
    plan = planner().plan(cost, math.inf)

    assert 1 <= plan.rate <= 100
    assert plan.rate * cost <= (0.05 if plan.pausing else 0.25)
    assert plan.rate >= 18 or not plan.pausing
    for noise in (0.9, 1.1):
        assert not changes(plan, noise * cost)


def test_deeper_targets_get_a_lower_rate_and_then_no_pauses():
    shallow, deep, deeper = (
        planner().plan(estimate_cost(depths, gil_only=False, native=False), math.inf)
        for depths in ([4], [40, 5, 5, 5, 5], [4, *[100] * 8])
    )

    assert shallow == Plan(True, 100)
    assert deep.pausing
    assert deep.rate < 50
    assert not deeper.pausing
    assert deeper.rate >= 10


def test_explicit_choices_are_honoured_within_the_caps():
    assert planner(rate=500).plan(200e-6, math.inf) == Plan(False, 500)
    assert planner(rate=500, sampling="pausing").plan(200e-6, math.inf) == Plan(True, 500)
    assert planner(rate=5000, sampling="nonpausing").plan(1e-6, math.inf) == Plan(False, 1000)
    assert planner(rate=500, sampling="pausing").plan(0.01, math.inf).rate <= 50
    assert planner(native=True).plan(0.01, math.inf) == Plan(True, 4)


def test_a_broken_limit_changes_the_plan():
    assert changes(Plan(True, 100), 2e-3, settled=False)
    assert changes(Plan(True, 100), 2e-4, cores=0.01)
    assert changes(Plan(True, 100), 2e-4, may_pause=False)


def test_a_small_excess_or_a_gain_has_to_last():
    assert changes(Plan(True, 100), 6e-4)
    assert not changes(Plan(True, 100), 6e-4, settled=False)
    assert changes(Plan(False, 12), 2e-4)
    assert not changes(Plan(False, 12), 2e-4, may_gain=False)


def test_the_nodes_budget_goes_to_those_who_need_it():
    budget = NodeBudget(0.5)
    demands = {"cheap": 0.02, "costly": 0.25, "costlier": 1.0}
    for _ in range(2):
        used = {name: min(budget.claim(name, demand), demand) for name, demand in demands.items()}

    assert used == pytest.approx({"cheap": 0.02, "costly": 0.24, "costlier": 0.24})
    budget.release("costly")
    assert budget.claim("costlier", 1.0) == pytest.approx(0.48)


def test_the_meter_allows_for_a_count_that_lags():
    meter = CostMeter(100, 300e-6, 0.0)

    assert meter.note(0.1, 0, 0.004) is None
    for tenths in range(3, 50):
        cost = meter.note(tenths / 10, 10 * tenths - 12, tenths * 0.004)
        assert cost.least <= 1.1 * 400e-6
    assert cost.likely == pytest.approx(400e-6)


def test_the_meter_forgets_the_past_when_the_cost_surges():
    meter = CostMeter(100, 300e-6, 0.0)
    for tenths in range(1, 31):
        meter.note(tenths / 10, 10 * tenths, tenths * 0.003)

    assert meter.note(3.2, 312, 0.09 + 0.18).likely == pytest.approx(0.015)


@pytest.mark.parametrize(("runnable", "expected"), [(0.0, 0.10), (0.95, 0.05), (1.0, 0.01)])
def test_waiting_for_a_core_counts_as_far_as_the_target_can_have_been_paused(monkeypatch, runnable, expected):
    clock = [0]
    threads = {1: [1, 2], 9: [9]}
    rates = {1: (0.0, 0.5), 2: (0.01, 0.2), 9: (runnable / 2, runnable / 2)}
    monkeypatch.setattr(cost_meter, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(procfs, "thread_ids", threads.get)
    monkeypatch.setattr(procfs, "cpu_seconds", lambda _: 0.01 * clock[0])
    monkeypatch.setattr(procfs, "schedule", lambda _, t: procfs.Schedule(*(r * clock[0] for r in rates[t])))
    pausing, nonpausing = (cost_meter.RunCost(1, 9, pausing=mode) for mode in (True, False))
    clock[0] = 1

    assert (pausing.read(), nonpausing.read()) == pytest.approx((expected, 0.01))
