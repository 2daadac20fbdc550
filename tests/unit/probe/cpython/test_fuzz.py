"""The decoder on seeded mutations of images of real interpreters. It may fail only with `BadRead`."""

import random
from contextlib import closing, suppress
from functools import partial

import pytest

from fleetprof_workers.probe.cpython.code import MAX_FILE_LENGTH, MAX_NAME_LENGTH
from fleetprof_workers.probe.cpython.identify import find_runtime
from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.stacks import MAX_DEPTH, TOO_DEEP
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from support.images import image_of, threads_in
from support.pythons import ALL
from support.snapshots import damaged
from support.stack_zoo import start_zoo


@pytest.mark.parametrize("rounds", [30, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("build", ALL)
def test_damaged_memory_gives_bounded_stacks_or_a_bad_read(build, rounds):
    image = image_of("stack_zoo", build)
    intact, changed = threads_in(image, image.symbols), 0

    for _ in damaged(image, random.Random(rounds), rounds):
        image.reads, threads = 0, {}
        with suppress(BadRead, UnknownInterpreter):
            threads = threads_in(image, image.symbols)

        changed += threads != intact
        assert image.reads < 200_000
        for thread in threads.values():
            assert len(thread["stack"]) <= MAX_DEPTH + 1
            assert all(len(text) < 1000 for values in thread["locals"].values() for text in values.values())
            for function, file, line in thread["stack"]:
                assert len(function.encode()) <= 4 * MAX_NAME_LENGTH and len(file) <= MAX_FILE_LENGTH
                assert 0 <= line < 2**31
    assert changed > rounds / 4


@pytest.mark.parametrize("build", ["3.10", "3.11"])
def test_frames_in_a_loop_are_a_bad_read(build):
    image = image_of("stack_zoo", build)
    threads = threads_in(image, image.symbols)
    *_, inner, outer = threads.pop("recursion")["addresses"]
    image.put(outer + find_runtime(image, image.symbols).objects.layout.frame_previous, inner)

    assert threads_in(image, image.symbols) == threads


def test_a_stack_past_the_limit_keeps_its_innermost_frames(processes):
    pid = start_zoo(processes, "3.11", MAX_DEPTH + 100)[0].pid
    with closing(AddressSpace(pid)) as space, closing(ProcessMemory(pid)) as memory:
        stack = threads_in(memory, partial(space.variable_address, space.interpreter))["recursion"]["stack"]

    assert (len(stack), stack[0], stack[-1][0]) == (MAX_DEPTH + 1, TOO_DEEP, "wait")
