"""The decoder on seeded mutations of snapshots of real interpreters. It may fail only with `BadRead`."""

import random
from contextlib import closing, suppress

import pytest

from fleetprof_workers.agent.cpython.code import MAX_FILE_LENGTH, MAX_NAME_LENGTH
from fleetprof_workers.agent.cpython.identify import find_runtime
from fleetprof_workers.agent.cpython.layout import UnknownInterpreter
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.cpython.stacks import MAX_DEPTH, TOO_DEEP, StackReader, stack_of
from fleetprof_workers.agent.cpython.values import locals_of
from fleetprof_workers.agent.linux.address_space import AddressSpace
from fleetprof_workers.agent.linux.process_memory import ProcessMemory
from support.pythons import builds
from support.snapshots import Snapshot, damaged, symbols_of
from support.stack_zoo import start_zoo


def decode_all(memory, symbols):
    """Each thread's stack by its name, and the addresses of all frames."""
    runtime = find_runtime(memory, symbols)
    objects, reader, stacks, addresses = runtime.objects, StackReader(runtime.objects), {}, []
    states = runtime.thread_states()
    runtime.is_gil_disabled()
    names = (
        runtime.thread_names(states[0].interpreter, {state.pthread_id for state in states}) if states else {}
    )
    for state in states:
        with suppress(BadRead):
            copy = reader.copy(state)
            if (decoded := reader.decode([copy])[0]) is None:
                continue
            stacks[names.get(state.pthread_id)] = stack_of(copy, decoded)
            for address, code, _ in decoded[:3]:
                assert all(len(text) < 1000 for text in locals_of(objects, copy.read, address, code).values())
            addresses += copy.addresses
    return stacks, addresses


def take_snapshot(processes, build, depth):
    target, own_view = start_zoo(processes, build, depth)
    memory = Snapshot(ProcessMemory(target.pid))
    with closing(AddressSpace(target.pid)) as space:
        symbols = symbols_of(space)
    _, frames = decode_all(memory, symbols)
    memory.words.update(frame + at for frame in frames for at in range(0, 80, 8))
    memory.live = None
    processes.end(target)
    return memory, symbols, own_view


@pytest.mark.parametrize("rounds", [30, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("build", builds())
def test_damaged_memory_gives_bounded_stacks_or_a_bad_read(processes, build, rounds):
    memory, symbols, own_view = take_snapshot(processes, build, 3)
    intact, _ = decode_all(memory, symbols)
    assert all(intact[name] == list(map(tuple, frames[::-1])) for name, (_, frames) in own_view.items())

    changed = 0
    for _ in damaged(memory, random.Random(rounds), rounds):
        memory.reads, stacks = 0, {}
        with suppress(BadRead, UnknownInterpreter):
            stacks, _ = decode_all(memory, symbols)

        changed += stacks != intact
        assert memory.reads < 200_000
        for stack in stacks.values():
            assert len(stack) <= MAX_DEPTH + 1
            for function, file, line in stack:
                assert len(function.encode()) <= 4 * MAX_NAME_LENGTH and len(file) <= MAX_FILE_LENGTH
                assert 0 <= line < 2**31
    assert changed > rounds / 4


def test_frames_in_a_loop_are_a_bad_read(processes):
    memory, symbols, _ = take_snapshot(processes, "3.11", 3)
    stacks, frames = decode_all(memory, symbols)
    memory.put(frames[-1] + find_runtime(memory, symbols).objects.layout.frame_previous, frames[-2])

    assert len(decode_all(memory, symbols)[0]) == len(stacks) - 1


def test_a_stack_past_the_limit_keeps_its_innermost_frames(processes):
    memory, symbols, _ = take_snapshot(processes, "3.11", MAX_DEPTH + 100)
    stack = decode_all(memory, symbols)[0]["recursion"]

    assert (len(stack), stack[0], stack[-1][0]) == (MAX_DEPTH + 1, TOO_DEEP, "wait")
