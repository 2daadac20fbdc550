"""Finds which condition variable a thread waits for in musl, the C library of Alpine.

A waiter sleeps on a futex in a `struct waiter` on its own stack (src/thread/pthread_cond_timedwait.c). Each
links to the waiter that came after it, and the condition variable points to the newest.
"""

import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache

from fleetprof_workers.probe.linux.process_memory import ProcessMemory

_FUTEX_WAIT_PRIVATE = 0x80
# The futex is the waiter's `barrier`, which has this value until a signal. The link is its first word.
_BARRIER_OFFSET, _BARRIER_LOCKED = 20, 2
# A few small frames of musl's lie between the waiter and the stack pointer.
_MAX_STACK_BYTES = 1024
_MAX_WAITERS = 4096
_ATTEMPTS = 2
# Waiters are remembered for up to this long, so that reading all threads walks a list only once.
_REMEMBER_SECONDS = 0.02


def waiter_of(futex: int, operation: int, value: int, stack_pointer: int) -> int | None:
    """The address of the `struct waiter`, if this futex call can be a wait for a condition variable."""
    is_on_stack = 0 < futex - stack_pointer < _MAX_STACK_BYTES
    is_alike = is_on_stack and (operation, value) == (_FUTEX_WAIT_PRIVATE, _BARRIER_LOCKED)
    return futex - _BARRIER_OFFSET if is_alike else None


def waits_within(pid: int, waiter: int, spans: Sequence[range]) -> bool:
    """Whether the waiter's condition variable lies in one of the spans."""
    known = _recent_waiters(pid, int(time.monotonic() / _REMEMBER_SECONDS))
    if waiter in known:
        return True
    with suppress(OSError), closing(ProcessMemory(pid)) as memory:
        # The list changes while it is read.
        return any(_find(memory, waiter, spans, known) for _ in range(_ATTEMPTS))
    return False


@lru_cache(maxsize=1)
def _recent_waiters(pid: int, period: int) -> set[int]:
    return set()


def _find(memory: ProcessMemory, waiter: int, spans: Sequence[range], known: set[int]) -> bool:
    # Read first: the waiter that is the newest now stays in the list for longest.
    contents = [memory.read(span.start, len(span)) for span in spans]
    passed: set[int] = set()
    while waiter and waiter not in passed and len(passed) < _MAX_WAITERS:
        passed.add(waiter)
        pointer = waiter.to_bytes(8, sys.byteorder)
        if waiter in known or any(pointer in content for content in contents):
            known |= passed
            return True
        waiter = int.from_bytes(memory.read(waiter, 8), sys.byteorder)
    return False
