"""Adds up weights by key."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def sum_by_key(pairs: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    sums: dict[Key, float] = defaultdict(float)
    for key, weight in pairs:
        sums[key] += weight
    return sums


def heaviest(weights: Mapping[Key, float]) -> Key:
    return max(weights, key=weights.__getitem__)
