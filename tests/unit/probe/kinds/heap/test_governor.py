from types import SimpleNamespace

import pytest

from fleetprof_workers.probe.cpython.heap.census import Stop
from fleetprof_workers.probe.kinds.heap import capture
from fleetprof_workers.probe.kinds.heap.reader import governor
from fleetprof_workers.probe.kinds.heap.shared_status import SharedStatus


class Clock:
    def __init__(self):
        self.now = self.used = 0.0

    def work(self, seconds):
        self.now, self.used = self.now + seconds, self.used + seconds

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def census(monkeypatch):
    clock, status = Clock(), SharedStatus()
    fake = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.used, sleep=clock.sleep)
    monkeypatch.setattr(governor, "time", fake)
    status.cores = 0.5
    return clock, status, governor.Governor(status, memory_bytes=1000, seconds=60)


def test_it_follows_its_share_of_the_cpu(census):
    clock, status, limits = census
    for cores, elapsed in ((0.5, 2), (0.1, 12), (4, 13)):
        status.cores = cores
        for _ in range(100):
            clock.work(0.01)
            limits.reading(1, 1, 0)
        assert clock.now == pytest.approx(elapsed, abs=0.02)


@pytest.mark.parametrize(("needed", "seconds", "reason"), [(1001, 0, "memory"), (0, 31, "time")])
def test_it_stops_at_a_limit(census, needed, seconds, reason):
    clock, _, limits = census
    limits.reading(1, 1, 1000)
    clock.work(seconds)
    with pytest.raises(Stop):
        limits.reading(1, 1, needed)
    assert limits.stopped_by == reason


def test_the_agent_sees_its_progress(census, monkeypatch):
    _, status, limits = census
    stop, status.resident_bytes = object(), 2**21
    assert capture.progress_of(stop) == ("", 0)
    monkeypatch.setitem(capture._statuses, stop, None)
    assert capture.progress_of(stop) == ("waiting for its turn on the node", 0)
    monkeypatch.setitem(capture._statuses, stop, status)
    limits.reading(1500, 2**20, 0)
    assert capture.progress_of(stop) == ("read 1,500 objects, 1.0 MiB", 0.425)
    limits.searching()
    assert capture.progress_of(stop) == ("finding the holders of 1,500 objects, 1.0 MiB", 0.85)
