"""What is read of a rank of a training job. This is stored data, like the profile model."""

from collections.abc import Iterable
from dataclasses import dataclass

# A span comes from a target.
_MAX_RANKS = 2**17


@dataclass(kw_only=True)
class Membership:
    """It is read from torch.distributed's own state, as are then the labels `rank` and `world_size`."""

    # It is in a group that lacks some of the job's ranks, so its peers may do other work.
    has_subgroups: bool = False


@dataclass(kw_only=True, frozen=True)
class GroupCall:
    """A thread's call of torch.distributed."""

    # The same in all of the group's ranks.
    group: str
    # Its ranks in the job, as the start, stop and step of ranges.
    spans: tuple[tuple[int, int, int], ...]
    # For a send or a receive: the other rank.
    peer: int | None = None

    @property
    def ranks(self) -> list[int]:
        return [rank for span in self.spans for rank in range(*span)[:_MAX_RANKS]]


def spans_of(ranks: Iterable[int]) -> tuple[tuple[int, int, int], ...]:
    """Groups are nearly always evenly spaced, so this is short even in a job of thousands."""
    ordered = sorted(ranks)
    whole = range(ordered[0], ordered[-1] + 1, ordered[1] - ordered[0] if ordered[1:] else 1)
    spans = [whole] if list(whole) == ordered else [range(rank, rank + 1) for rank in ordered]
    return tuple((span.start, span.stop, span.step) for span in spans)
