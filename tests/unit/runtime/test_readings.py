import asyncio
import random
import statistics
import time

import pytest

from fleetprof.model.health import Statistics
from fleetprof.runtime.readings import Readings


def test_statistics_agree_with_the_standard_library():
    readings = [n / 100 for n in random.Random(1).sample(range(1, 101), 100)]
    found = Statistics.of(readings)
    assert (found.count, found.min, found.max, found.p95, found.recent) == (100, 0.01, 1.0, 0.95, readings)
    assert found.mean == pytest.approx(statistics.fmean(readings))
    assert found.stddev == pytest.approx(statistics.pstdev(readings))


def test_no_readings_have_no_statistics_and_equal_ones_no_spread():
    assert Statistics.of([]) == Statistics(count=0, mean=None, p95=None)
    assert Statistics.of([0.1] * 3) == Statistics(
        count=3, mean=0.1, stddev=0, min=0.1, max=0.1, p95=0.1, recent=[0.1] * 3
    )


def test_only_the_last_hundred_readings_stay():
    readings = Readings()
    for turn in range(250):
        with readings.loop(), readings.phase("work"):
            readings.queue_waits.append(turn)
    vitals = readings.vitals(calls_in_flight=0)
    assert vitals.queue_wait == list(range(150, 250))
    assert (vitals.loop_count, len(vitals.loop_duration), len(vitals.phases["work"])) == (250, 100, 100)


def test_a_stall_within_a_sleep_shows_in_the_event_loop_delay():
    async def main():
        readings = Readings()
        probing = asyncio.create_task(readings.probe_event_loop())
        asyncio.get_running_loop().call_later(0.01, time.sleep, 0.4)
        await readings.sleep(0.6)
        probing.cancel()
        return readings.vitals(calls_in_flight=0)

    vitals = asyncio.run(main())
    assert vitals.event_loop_delay[0] >= 0.29
    assert vitals.expected_sleep == 0.6 <= vitals.actual_sleep
