import json
import random

import pytest

from fleetprof.profile.fleet.merge import Merger, merge
from fleetprof.profile.narrow import narrow
from fleetprof.profile.timeline import SharedTimeline, spread, whole_counts
from support.profiles import render
from support.timed_profiles import with_spike


def test_spreading_and_rounding_lose_nothing():
    chance = random.Random(1)
    for _ in range(300):
        start, end = sorted(chance.choice([chance.uniform(-1, 11), chance.randrange(11)]) for _ in range(2))
        shares, total = spread(start, end, 10), chance.randrange(1000)

        assert sum(share for _, share in shares) == pytest.approx(1)
        assert all(0 <= index < 10 for index, _ in shares)
        assert sum(whole_counts(share * total for _, share in shares)) == total


def test_members_that_started_apart_share_one_grid():
    data = json.loads(render("viewer", merge("cpu", [with_spike(), with_spike(8, late_seconds=3)])))

    assert [cores.index(1.0) for cores in data["timeline"]["cores"]] == [4, 7]
    assert [thread["samples_by_slice"].index(100) for thread in data["threads"]] == [4, 7]
    assert data["timeline"]["rss_bytes"][1][:4] == [None, None, None, 10 * 2**20]


def test_there_is_no_timeline_once_samples_have_lost_their_time():
    large = Merger("cpu", max_runs=20)
    for pid in (1, 2):
        large.add(with_spike(pid))

    assert SharedTimeline.of(with_spike())
    assert SharedTimeline.of(narrow(with_spike(), focus="spike")) is None
    assert SharedTimeline.of(large.result()) is None
