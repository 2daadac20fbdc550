import pytest

from fleetprof_workers.probe.samplers.builtin.reader.fair_shares import RateMeter, Share, repay

RATE, CORES, SECONDS = 19, 0.04, 120


def ticks_a_second(costs, rates=None):
    """Of processes whose ticks take so much CPU time, and what they took together."""
    shares = [Share(rate, 0.0) for rate in rates or [RATE] * len(costs)]
    for tick in range(RATE * SECONDS):
        for share, cost in zip(shares, costs, strict=True):
            if share.allows_tick(tick / RATE, RATE):
                share.meter.ticks += 1
                share.cpu_debt += cost
        repay(shares, CORES / RATE)
    rates = [share.meter.ticks / SECONDS for share in shares]
    return rates, sum(rate * cost for rate, cost in zip(rates, costs, strict=True))


def test_a_costly_process_slows_only_itself_and_gets_what_is_left():
    (cheap, costly), cores = ticks_a_second([0.0003, 0.2])

    assert cheap == RATE
    assert costly == pytest.approx((CORES - RATE * 0.0003) / 0.2, rel=0.1)
    assert cores == pytest.approx(CORES, rel=0.1)


def test_equal_processes_get_equal_rates_within_the_budget():
    rates, cores = ticks_a_second([0.0004] * 20)

    assert rates == pytest.approx([5] * 20, rel=0.05)
    assert cores == pytest.approx(CORES, rel=0.05)


def test_a_process_gets_no_more_than_its_own_rate():
    assert ticks_a_second([0, 0], [RATE, 8])[0] == pytest.approx([RATE, 8], abs=0.1)


def test_a_process_that_each_tick_delays_much_is_spared_whatever_the_budget():
    share = Share(RATE, 0.0)
    for tick in range(RATE * SECONDS):
        if share.allows_tick(tick / RATE, RATE):
            share.meter.ticks += 1
            share.charge_delay(0.0005, 0.003, tick / RATE)

    assert (share.meter.ticks / SECONDS, share.is_spared) == (pytest.approx(6, rel=0.05), True)


def test_a_meter_shows_a_long_gap_at_once():
    meter = RateMeter(RATE, 0.0)
    meter.ticks += 1

    assert meter.read(10.0) < 1
