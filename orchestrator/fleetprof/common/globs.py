"""Matching labels and names against globs, for selectors and for the limits of tokens."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase


def has_wildcard(glob: str) -> bool:
    return "*" in glob or "?" in glob or "[" in glob


def matches(value: str, glob: str) -> bool:
    # A value with brackets in it still matches itself.
    return value == glob or (has_wildcard(glob) and fnmatchcase(value, glob))


def matches_any(value: str, globs: Iterable[str]) -> bool:
    return any(matches(value, glob) for glob in globs)


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(key in labels and matches(labels[key], glob) for key, glob in wanted.items())


def shared_labels(each: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The labels that have the same value in every mapping."""
    sets = [set(labels.items()) for labels in each]
    return dict(set.intersection(*sets)) if sets else {}
