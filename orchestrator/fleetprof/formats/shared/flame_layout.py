"""The layout of a flame graph: turns weighted stacks into boxes, without frames or colours."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Box(NamedTuple):
    """The stacks that share their first `depth` keys. The root, at depth 0, holds them all."""

    depth: int
    start: float
    weight: float
    # Indexes into the input stacks. A caller can compute other values of the box from them,
    # such as its hottest line or its weight in another profile.
    members: list[int]


def lay_out(
    stacks: Sequence[Sequence[int]], weights: Sequence[float], *, min_share: float, max_boxes: int
) -> list[Box]:
    """The widest boxes, the root first and each after its parent. Siblings are ordered by their keys.

    A stack's keys are outermost first. Boxes that are too narrow to keep are never split, so the cost
    depends more on the size of the picture than on the size of the profile.
    """
    root = Box(0, 0.0, sum(weights), list(range(len(stacks))))
    if root.weight <= 0:
        return []
    boxes: list[Box] = []
    widest_first = [(-root.weight, root)]
    while widest_first and len(boxes) < max_boxes:
        _, box = heapq.heappop(widest_first)
        boxes.append(box)
        for child in _children(box, stacks, weights):
            if child.weight >= min_share * root.weight:
                heapq.heappush(widest_first, (-child.weight, child))
    return boxes


def _children(box: Box, stacks: Sequence[Sequence[int]], weights: Sequence[float]) -> Iterator[Box]:
    members_of: dict[int, list[int]] = defaultdict(list)
    for member in box.members:
        if len(stacks[member]) > box.depth:
            members_of[stacks[member][box.depth]].append(member)
    start = box.start
    for key in sorted(members_of):
        weight = sum(weights[member] for member in members_of[key])
        yield Box(box.depth + 1, start, weight, members_of[key])
        start += weight
