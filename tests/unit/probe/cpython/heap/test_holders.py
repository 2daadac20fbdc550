"""Which holder an object is counted under, and what that holder is called."""

import pytest

from support.censuses import count
from support.pythons import ALL, python_of

# By path: the fewest objects under it. The target makes a thousand of each thing.
HOLDERS = {
    "__main__.CHANNEL.closed._waiters": 5000,
    "main.<locals>.channel.closed._waiters": 5000,
    "main.<locals>.client.pending": 5000,
    "__main__.STATE.a.b.c": 6000,
    # Before 3.11, a stale slot of a frame can claim one.
    "__main__.NOTES.data": 990,
    "Worker.run.<locals>.self.seen": 1000,
    "borrow.<locals>.own": 1000,
    "deep.<locals>.outermost": 1000,
}


class Missing:
    """The header of one object reads as zeros."""

    def __init__(self, memory, address):
        self._memory, self._address = memory, address

    def __getattr__(self, name):
        return getattr(self._memory, name)

    def read(self, address, size):
        data, at = bytearray(self._memory.read(address, size)), self._address - address
        for index in range(max(at, 0), min(at + 32, size)):
            data[index] = 0
        return bytes(data)


def check(counted):
    held = {holder.path: holder.objects for holder in counted.holders}
    assert {path: min(held.get(path, 0), least) for path, least in HOLDERS.items()} == HOLDERS
    registries = ("WEAK_", "_all_tasks", "_scheduled_tasks", "threading._active", "Event.wait", "<tasks>")
    assert not [path for path in held if held[path] > 100 and any(name in path for name in registries)]
    assert not [each for each in counted.holders if "WEAK_" in each.path]
    assert counted.unread_stacks == 0


@pytest.mark.parametrize(
    "build", [each if each == "3.11" else pytest.param(each, marks=pytest.mark.long) for each in ALL]
)
def test_the_real_holder_is_named_even_if_its_module_is_missed(processes, build):
    target = processes.target("hidden_holders", python=python_of(build))
    check(count(target.pid))
    check(count(target.pid, lambda memory: Missing(memory, int(target.ready))))
