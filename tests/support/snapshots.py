"""A saved copy of a process's memory, for fuzzing the decoders."""

from fleetprof_workers.agent.cpython.memory import read_word
from fleetprof_workers.agent.cpython.stacks import PAGE


def symbols_of(space):
    """What `find_runtime` asks for, from a live process. It still answers once the process is gone."""
    names = ("_PyRuntime", "Py_Version", "PyType_Type")
    return {name: space.variable_address(space.interpreter, name) for name in names}.get


class Snapshot:
    """The pages that have been read from a process. Without `live`, no others can be read."""

    def __init__(self, live):
        self.live, self.pages, self.reads = live, {}, 0
        # The words of the small reads and of the frames, which are what the decoder acts on.
        self.words = set()

    def gather(self, regions):
        parts = []
        for address, size in zip(regions[::2], regions[1::2], strict=True):
            self.reads += 1
            if not 0 <= size <= 2**22:
                return None
            if self.live and size < PAGE:
                self.words.update(range(address & ~7, address + size, 8))
            for page in range(address - address % PAGE, address + size, PAGE):
                if page not in self.pages:
                    if not (data := self.live and self.live.gather((page, PAGE))):
                        return None
                    self.pages[page] = bytearray(data)
                parts.append(self.pages[page][max(address - page, 0) : address + size - page])
        return b"".join(parts)

    def prepare(self, regions):
        return lambda: self.gather(regions)

    def put(self, address, value):
        page, at = self.pages[address - address % PAGE], address % PAGE
        old, page[at : at + 8] = (
            int.from_bytes(page[at : at + 8], "little"),
            (value % 2**64).to_bytes(8, "little"),
        )
        return old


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
