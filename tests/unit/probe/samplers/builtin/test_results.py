import pytest

from fleetprof.profile.samples import SampleRun
from fleetprof_workers.probe.samplers.builtin.results import cpu_scales


def weights(total, **threads):
    """Each thread is its samples of 10 ms, the kernel's last count for it, and whether it has exited."""
    seen = {name: {"cpu_seconds": cpu, "has_exited": exited} for name, (_, cpu, exited) in threads.items()}
    runs = {
        name: [SampleRun(0, samples, samples / 100)] * bool(samples)
        for name, (samples, _, _) in threads.items()
    }
    scales = cpu_scales(seen, runs, total)
    return {name: pytest.approx(samples / 100 * scales[name]) for name, (samples, _, _) in threads.items()}


def test_each_busy_thread_adds_up_to_its_own_count():
    assert weights(3.0, a=(80, 1.0, False), b=(220, 2.0, False)) == {"a": 1.0, "b": 2.0}


def test_short_threads_stand_for_those_that_no_tick_met():
    found = weights(1.04, main=(90, 1.0, False), a=(1, 0.001, True), b=(1, 0.0, True), c=(0, 0.001, True))

    assert found == {"main": 1.0, "a": 0.02, "b": 0.02, "c": 0}


def test_a_thread_that_has_exited_gets_the_time_after_its_last_count():
    assert weights(1.2, main=(100, 1.0, False), a=(20, 0.19, True)) == {"main": 1.0, "a": 0.2}


def test_time_without_a_sample_is_blamed_on_no_other_thread():
    assert weights(1.5, main=(100, 1.0, False), a=(0, 0.5, False)) == {"main": 1.0, "a": 0}
