import os

import pytest

from fleetprof_workers.probe.kinds.heap.reader.placement import Placement
from support.processes import require


@pytest.fixture
def cores():
    allowed = os.sched_getaffinity(0)
    require(len(allowed) > 1, "two cores")
    yield allowed
    os.sched_setaffinity(0, allowed)


def test_a_census_leaves_its_targets_core_unless_it_has_no_other(cores, processes):
    pid = processes.target("split", prefix=["taskset", "-c", min(cores)]).pid
    Placement(pid).update()
    assert os.sched_getaffinity(0) == cores - {min(cores)}

    os.sched_setaffinity(0, {min(cores)})
    Placement(pid).update()
    assert os.sched_getaffinity(0) == {min(cores)}
