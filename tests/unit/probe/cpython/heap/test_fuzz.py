"""A census of seeded mutations of a real heap. It ends, fails only with its own errors, and adds up."""

import random
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from support.censuses import count
from support.images import census_of, image_of
from support.pythons import ALL, python_of

EXTREMES = [0, 1, -1, 7, 8, 255, 2**16, 2**31, 2**32, 2**40, 2**47, 2**56, 2**62, 2**63 - 1, -(2**63), -8]


class Mutated:
    """Damages each read anew, so the heap also changes between two reads of one place."""

    def __init__(self, memory, seed):
        self._read, self._random = memory.read, np.random.default_rng(seed)
        self.writable, self.anonymous = memory.writable, memory.anonymous
        self.data_segments, self.swapped = memory.data_segments, memory.swapped
        self._rate, self.bytes_read = random.Random(seed).choice([0.001, 0.01, 0.03]), 0

    def read(self, address, size):
        self.bytes_read += size
        assert size < 2**26 and self.bytes_read < 2**31
        data, draw = bytearray(self._read(address, size)), self._random
        words = np.frombuffer(data, np.int64, size // 8)
        if hits := draw.binomial(len(words), self._rate):
            at = draw.integers(len(words), size=hits)
            choices = [
                draw.choice(EXTREMES, hits),
                draw.choice(words, hits),
                words[at] ^ 1 << draw.integers(64, size=hits),
                address % 2**62 + 8 * (at - draw.integers(4, size=hits)),
            ]
            words[at] = np.choose(draw.integers(len(choices), size=hits), choices)
        return bytes(data)


def check_damaged(take_census, seeds):
    results = 0
    for seed in range(seeds):
        with suppress(BadRead, UnknownInterpreter):
            counted = take_census(partial(Mutated, seed=seed))
            assert min(path.bytes for path in counted.paths) >= 0, seed
            assert sum(path.bytes for path in counted.paths) == sum(row[2] for row in counted.types), seed
            assert sum(path.objects for path in counted.paths) == sum(row[1] for row in counted.types), seed
            results += 1
    assert results >= seeds / 3


@pytest.mark.parametrize("build", ALL)
def test_a_damaged_image(build):
    image = image_of("heap_zoo", build)
    check_damaged(lambda through: census_of(through(image), image.symbols), 4)


@pytest.mark.long
@pytest.mark.parametrize("build", ALL)
def test_a_damaged_heap_with_its_free_space(processes, build):
    check_damaged(partial(count, processes.target("heap_zoo", python=python_of(build)).pid), 60)
