import random

import pytest

from fleetprof_workers.probe.samplers.builtin.reader.pacing import Pacer


def run(seconds, *, pause, cpu, **limits):
    """The times of the ticks, and their weights."""
    random.seed(1)
    pacer, ticks = (
        Pacer({"rate": 100, "delay_share": 0.02, "cores": 0.15, "prefers_rate": False, **limits}, 0.0),
        [],
    )
    while pacer.due_at < seconds:
        ticks.append((pacer.due_at, pacer.end_slot(pacer.due_at)))
        pacer.charge(pause(len(ticks)), cpu)
        pacer.plan_slot()
    return ticks


def test_cheap_ticks_keep_the_rate_and_their_weights_add_up_to_the_time():
    ticks = run(10, pause=lambda _: 0.0001, cpu=0.0003)

    assert len(ticks) == pytest.approx(1000, abs=1)
    assert sum(weight for _, weight in ticks) == pytest.approx(10, abs=0.011)


def test_ticks_meet_every_phase_of_work_that_has_their_period():
    phases = [at % 0.01 for at, _ in run(10, pause=lambda _: 0, cpu=0)]

    assert sum(phase < 0.003 for phase in phases) == pytest.approx(300, abs=50)


@pytest.mark.parametrize(("pause", "cpu", "rate"), [(0.001, 0.0, 20), (0.0, 0.005, 30), (1.0, 1.0, 1)])
def test_the_rate_falls_to_fit_a_budget_but_not_below_1_hz(pause, cpu, rate):
    ticks = run(100, pause=lambda _: pause, cpu=cpu)

    assert len(ticks) / 100 == pytest.approx(rate, rel=0.03)
    assert sum(weight for _, weight in ticks) == pytest.approx(100, abs=1.01)


def test_one_slow_tick_does_not_lower_the_rate():
    assert len(run(10, pause=lambda tick: 0.008 if tick == 50 else 0.0001, cpu=0)) == pytest.approx(
        1000, abs=1
    )


def test_a_late_tick_stands_for_the_time_that_was_missed():
    pacer = Pacer({"rate": 100, "delay_share": 0.02, "cores": 0.15}, 0.0)

    assert (pacer.end_slot(0.5), pacer.planned_ticks) == (0.5, 50)


def test_a_smaller_share_of_the_cpu_does_not_make_one_long_slot():
    pacer = Pacer({"rate": 100, "delay_share": 0.02, "cores": 0.15, "prefers_rate": False}, 0.0)
    pacer.charge(0.0, 0.07)
    pacer.set_cores(0.03)
    pacer.plan_slot()

    assert pacer.is_at_full_rate
