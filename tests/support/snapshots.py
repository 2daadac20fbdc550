"""For fuzzing: a copy of a live process's memory, and damage to such a copy or to a saved image."""

from fleetprof_workers.probe.cpython.memory import read_word
from fleetprof_workers.probe.cpython.stacks import PAGE
from support.images import Image


class Snapshot(Image):
    """The pages that have been read from a process. Without `live`, no others can be read."""

    def __init__(self, live):
        self.live, self.pages, self.reads, self.words = live, {}, 0, set()

    def page(self, address):
        if address not in self.pages and (data := self.live and self.live.gather((address, PAGE))):
            self.pages[address] = bytearray(data)
        return self.pages.get(address)

    def _parts(self, address, size):
        if self.live and size < PAGE:
            self.words.update(range(address & ~7, address + size, 8))
        return super()._parts(address, size)


def damaged(memory, chance, rounds):
    """Yields once for each round, with other words changed each time."""
    words = sorted(word for word in memory.words if word - word % PAGE in memory.pages)
    for _ in range(rounds):
        undo = []
        for address in chance.sample(words, chance.choice([1, 10, 100])):
            old, other = read_word(memory, address), chance.choice(words)
            values = [
                0,
                -1,
                2**62,
                2**31,
                old ^ 1 << chance.randrange(64),
                old + 8,
                other,
                read_word(memory, other),
            ]
            undo.append((address, memory.put(address, chance.choice(values))))
        yield
        for address, old in reversed(undo):
            memory.put(address, old)
