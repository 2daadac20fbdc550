"""Folds the rarest of many stacks into their callers. Weight only moves, so the total stays the same."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from fleetprof.common.sequences import common_length
from fleetprof.profile.samples import RARE_STACKS, StackFrame

Stack = tuple[StackFrame, ...]
# Stacks, by their indexes, that become one: the first so many of their frames, and then `RARE_STACKS`.
_Group = tuple[list[int], int]


def fold(
    stacks: Sequence[Stack],
    weights: Sequence[float],
    protected: Collection[int],
    *,
    max_stacks: int,
    max_frames: int,
) -> list[Stack]:
    """What each stack becomes. The limits count distinct stacks, and the frames in all of them together.

    Stacks below a threshold of weight are joined under the innermost caller at which they reach it together.
    The `protected` indexes stay as they are, and must fit the limits with room to spare.
    """
    order = sorted((index for index in range(len(stacks)) if index not in protected), key=stacks.__getitem__)
    shared = [common_length(stacks[one], stacks[other]) for one, other in pairwise(order)]
    max_stacks -= len(protected)
    max_frames -= sum(len(stacks[index]) for index in protected)
    by_weight = sorted((weights[index] for index in order), reverse=True)
    total = sum(by_weight)
    # A lower threshold would leave too many stacks even without the joined ones.
    threshold = max(by_weight[min(max_stacks, len(order) - 1)], total * 1e-9, 1e-12) if order else 1.0
    while True:
        threshold *= 1.5
        whole, groups = _group(stacks, weights, order, shared, threshold)
        frames = sum(len(stacks[index]) for index in whole) + sum(depth + 1 for _, depth in groups)
        if (len(whole) + len(groups) <= max_stacks and frames <= max_frames) or threshold > total:
            break
    folded = list(stacks)
    for members, depth in groups:
        joined = (*stacks[members[0]][:depth], RARE_STACKS)
        for index in members:
            folded[index] = joined
    return folded


def _group(
    stacks: Sequence[Stack], weights: Sequence[float], order: list[int], shared: list[int], threshold: float
) -> tuple[list[int], list[_Group]]:
    """The stacks that stay whole, and the groups. It walks the call tree, which `order` lists depth first."""
    whole: list[int] = []
    groups: list[_Group] = []
    # For each caller at which the path to the present stack branches: its depth, and the stacks under it
    # that are not in a group yet, with their weight.
    callers: list[tuple[int, list[int], float]] = [(0, [], 0.0)]
    for index, next_depth in zip(order, [*shared, 0], strict=False):
        members, weight = [index], weights[index]
        if stacks[index][-1] is RARE_STACKS:
            # It is the group of its caller, and takes in that caller's new rare stacks.
            if (depth := len(stacks[index]) - 1) > callers[-1][0]:
                callers.append((depth, [], 0.0))
        elif weight >= threshold:
            whole.append(index)
            members, weight = [], 0.0
        while callers[-1][0] > next_depth:
            depth, earlier, earlier_weight = callers.pop()
            earlier += members
            members, weight = earlier, weight + earlier_weight
            if weight >= threshold:
                groups.append((members, depth))
                members, weight = [], 0.0
        if callers[-1][0] == next_depth:
            _, earlier, earlier_weight = callers.pop()
            earlier += members
            members, weight = earlier, weight + earlier_weight
        callers.append((next_depth, members, weight))
    if rest := callers[0][1]:
        groups.append((rest, 0))
    return whole, groups
