"""The reader of tasks on seeded mutations of snapshots of real interpreters. It must not fail at all."""

import random
import sys
from contextlib import closing, suppress

import pytest

from fleetprof_workers.agent.cpython.identify import find_runtime
from fleetprof_workers.agent.cpython.layout import UnknownInterpreter
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.cpython.tasks.frames import MAX_DEPTH
from fleetprof_workers.agent.cpython.tasks.snapshot import TaskReader
from fleetprof_workers.agent.linux.address_space import AddressSpace
from fleetprof_workers.agent.linux.process_memory import ProcessMemory
from support.pythons import python_of
from support.snapshots import Snapshot, damaged, symbols_of

CASES = [("task_zoo", (2, 0), "3.11"), ("task_zoo", (2, 0), "3.14"), ("greenlet_zoo", (), None)]


@pytest.mark.parametrize("rounds", [3, pytest.param(300, marks=pytest.mark.long)])
@pytest.mark.parametrize(("name", "arguments", "build"), CASES)
def test_damaged_memory_gives_bounded_groups_or_a_bad_read(processes, name, arguments, build, rounds):
    target = processes.target(
        name, *arguments, python=python_of(build) if build else sys.executable, wait=False
    )
    with open(target.stdout.fileno(), closefd=False) as output:
        output.readline()
    with closing(AddressSpace(target.pid)) as space:
        memory = Snapshot(ProcessMemory(target.pid))
        symbols = symbols_of(space)

        def groups():
            reader = TaskReader(find_runtime(memory, symbols), space)
            return reader.snapshot(with_locals=False)["groups"]

        intact = groups()
        memory.live, changed = None, 0
        assert len(intact) > 5
        for _ in damaged(memory, random.Random(rounds), rounds):
            found = []
            with suppress(BadRead, UnknownInterpreter):
                found = groups()
            changed += found != intact
            assert all(0 < len(group["frames"]) <= MAX_DEPTH for group in found)
            assert all(
                index < len(found) for group in found for index, _ in group["awaits"] + group["holders"]
            )
    assert changed
