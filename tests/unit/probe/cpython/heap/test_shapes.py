"""Each shape of object, on each Python: its size, the path through it, and what is never named."""

import json
from collections import Counter

import pytest

from support.censuses import count
from support.images import IMAGES, census_of, image_of
from support.pythons import builds, python_of

PAYLOAD = 50_000
PATHS_TO_A_PAYLOAD = [
    "__main__.plain.payload",
    "__main__.with_dict.payload",
    "__main__.slotted.payload",
    "__main__.pair.payload",
    "__main__.fake.payload",
    "__main__.generator.generate.<locals>.payload",
    # The weak reference is a shorter way there, but holds nothing.
    "__main__.holder_of_strong[*][*].payload",
    "__main__.stream.<bytes>",
    "__main__.keyed[*]: bytes",
    # The same name twice is no cycle, but a chain has only its first steps.
    "__main__.store.data[*].data[*]: bytes",
    "__main__.linked.following.payload",
    "__main__.nested[*][*][*][*]: bytes",
    "<threads>.<context>.<hamt>.<hamt_bitmap_node>.<bytes>",
    "wait.<locals>.<list_iterator>.<list>[*]: bytes",
    # These three have names that came from data.
    "__main__.from_data.<attribute>",
    "__main__.by_setattr.<attribute>",
    "__main__.<attribute>",
]
# Only a search of the memory finds this class, and an image has too little of it for that.
UNREACHED_PATH = "make_hidden_class.<locals>.Hidden.payload"


def check(counted, sizes, paths):
    own, under = Counter(), [path.bytes for path in counted.paths]
    for index, path in reversed(list(enumerate(counted.paths))):
        own[path.name] += path.bytes
        if path.parent is not None:
            under[path.parent] += under[index]
    totals = {path.name: size for path, size in zip(counted.paths, under, strict=True)}

    assert len(sizes) == 14
    assert {name: own[f"__main__.{name}"] for name in sizes} == pytest.approx(sizes, rel=0.01)
    found = {path: own[path] for path in paths}
    assert found == pytest.approx(dict.fromkeys(paths, PAYLOAD), rel=0.01)
    for name in ("view", "simple_queue", "text_stream"):
        assert PAYLOAD < totals[f"__main__.{name}"] < 1.3 * PAYLOAD, name
    assert "planted_secret" not in repr(counted)
    assert sum(own.values()) == sum(size for _, _, size in counted.types)


@pytest.mark.parametrize("build", IMAGES)
def test_sizes_and_paths_in_an_image(build):
    image = image_of("heap_zoo", build)
    check(census_of(image, image.symbols), image.own_view, PATHS_TO_A_PAYLOAD)


@pytest.mark.parametrize("build", builds())
def test_sizes_and_paths(processes, build):
    target = processes.target("heap_zoo", python=python_of(build))
    check(count(target.pid), json.loads(target.ready), [*PATHS_TO_A_PAYLOAD, UNREACHED_PATH])
