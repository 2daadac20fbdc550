import struct
from types import SimpleNamespace

import pytest

from fleetprof_workers.probe.cpython.heap.refcounts import is_live


@pytest.mark.parametrize("shared_count, expected", [(4, True), (2**63 - 1, False), (-(2**63), False)])
def test_any_word_can_stand_where_a_count_was(shared_count, expected):
    space = SimpleNamespace(read=lambda address, size: struct.pack("3q", 0, 0, shared_count))
    assert is_live(space, SimpleNamespace(free_threaded=True), 0) is expected
