"""The reader of tasks on seeded mutations of real interpreters' memory. It must not fail at all."""

import random
from contextlib import closing, suppress
from functools import partial

import pytest

from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.frames import MAX_DEPTH
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from support.images import image_of, tasks_in
from support.pythons import ALL
from support.snapshots import Snapshot, damaged

pytestmark = pytest.mark.parametrize("rounds", [3, pytest.param(300, marks=pytest.mark.long)])


def check_damaged(memory, read_tasks, intact, rounds):
    assert len(intact) > 5
    changed = 0
    for _ in damaged(memory, random.Random(rounds), rounds):
        found = []
        with suppress(BadRead, UnknownInterpreter):
            found = read_tasks()["groups"]
        changed += found != intact
        assert all(0 < len(group["frames"]) <= MAX_DEPTH for group in found)
        assert all(index < len(found) for group in found for index, _ in group["awaits"] + group["holders"])
    assert changed


@pytest.mark.parametrize("build", ALL)
def test_damaged_tasks_give_bounded_groups_or_a_bad_read(build, rounds):
    image = image_of("task_zoo", build)
    read_tasks = partial(tasks_in, image, image.symbols)
    check_damaged(image, read_tasks, read_tasks()["groups"], rounds)


def test_damaged_greenlets_give_bounded_groups_or_a_bad_read(processes, rounds):
    """They are found by a search of the whole heap, which no small image has."""
    target = processes.target("greenlet_zoo", wait=False)
    with open(target.stdout.fileno(), closefd=False) as output:
        output.readline()
    check_live(target.pid, rounds)


def check_live(pid, rounds):
    with closing(AddressSpace(pid)) as space, closing(ProcessMemory(pid)) as live:
        memory = Snapshot(live)
        read_tasks = partial(tasks_in, memory, partial(space.variable_address, space.interpreter), space)
        intact, memory.live = read_tasks()["groups"], None
        check_damaged(memory, read_tasks, intact, rounds)


@pytest.mark.long
def test_damaged_pools_give_bounded_groups_or_a_bad_read(processes, tmp_path, rounds):
    check_live(processes.target("exhausted_pools", tmp_path).pid, rounds)
