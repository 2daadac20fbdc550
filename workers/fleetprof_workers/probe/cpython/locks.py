"""Finds the `threading` lock for which a thread waits, and the thread that holds it."""

from array import array
from contextlib import suppress
from typing import NamedTuple

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.instances import Instances
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.resources.model import StackIndex
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import Stack, Threads, by_steps
from fleetprof_workers.probe.cpython.tasks.with_blocks import holders_among

_PLAIN, _REENTRANT = "_thread.lock", "_thread.RLock"
# The C frames between the lock's method and the system call take a few hundred bytes.
_STACK_BYTES = 1024
_ADDRESSES = range(2**16, arch.ADDRESS_LIMIT)


class Lock(NamedTuple):
    address: int
    # The pthread id of an RLock's owner, or 0 while it changes hands. A plain lock has no owner.
    owner: int | None


def awaited_lock(objects: Objects, futex: int, stack_pointer: int) -> Lock | None:
    """Takes the arguments of a thread's futex call. None if it waits for something else, or we can't tell.

    In both layouts the lock's state follows the object's header, and an RLock's owner is the next word.
    """
    header = objects.layout.object_size
    # From 3.13 on the state is a PyMutex. Its waiter sleeps on a semaphore that follows the mutex's address.
    with suppress(BadRead):
        if objects.layout.minor >= 13 and (lock := _lock_at(objects, objects.word(futex - 8) - header)):
            return lock
    # Before, it is a pointer to a semaphore. The waiter's C stack holds the address of the lock that has it.
    wanted = futex.to_bytes(8, "little")
    for address in dict.fromkeys(array("Q", objects.memory.gather((stack_pointer, _STACK_BYTES)) or b"")):
        is_pointer = address in _ADDRESSES and address % 8 == 0
        if is_pointer and objects.memory.gather((address + header, 8)) == wanted:
            with suppress(BadRead):
                if lock := _lock_at(objects, address):
                    return lock
    return None


def _lock_at(objects: Objects, address: int) -> Lock | None:
    layout = objects.layout
    if address not in _ADDRESSES or objects.word(address + layout.object_type) not in _ADDRESSES:
        return None
    name = objects.type_of(address).name
    if name == _REENTRANT:
        return Lock(address, objects.word(address + layout.object_size + 8))
    return Lock(address, None) if name == _PLAIN else None


def plain_lock_holders(objects: Objects, threads: Threads, locks: set[int]) -> dict[int, int]:
    """By lock, the pthread id of the one thread that two readings find inside a `with` block of it."""
    frames, instances = FrameReader(objects), Instances(objects)

    def holders_in(stacks: list[Stack]) -> dict[int, int]:
        stack_index = StackIndex(frames, instances, by_steps(stacks))
        # A condition gives up its lock while it waits.
        given_up = {
            pair
            for waiting, depth in stack_index.at(("/threading.py", "wait"))
            for pair in stack_index.values(waiting, depth, "self._lock")
        }
        found = {}
        for lock, inside in holders_among(frames, stack_index.alike, locks).items():
            if len(holders := {each for each in inside if (each, lock) not in given_up}) == 1:
                found[lock] = holders.pop()
        return found

    with suppress(BadRead):
        first = holders_in(threads.stacks())
        return dict(first.items() & holders_in(threads.read_again(set(first.values()))).items())
    return {}
