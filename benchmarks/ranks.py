"""The hang report of many simulated ranks. Run `python -m benchmarks.ranks`, from the checkout."""

import importlib
import sys
from functools import partial
from typing import Any

from benchmarks.speed.rig import Row, print_rows, timed

from fleetprof.profile.summary.summarize import summarize_batch

_RANKS, _GROUP, _STUCK, _LIMIT_SECONDS = 4096, 8, 1234, 10.0
job_of: Any = importlib.import_module("support.ranks").job_of


def _report_seconds(count: int) -> float:
    """One rank is stuck. Its own group waits for it, and all others wait for that group's ranks."""
    first = _STUCK % count // _GROUP * _GROUP
    groups = [
        range(first, first + _GROUP)
        if first <= rank < first + _GROUP
        else range(rank % _GROUP, count, _GROUP)
        for rank in range(count)
    ]
    profile = job_of(
        [None if rank == _STUCK % count else group for rank, group in enumerate(groups)], waited=60
    )
    assert summarize_batch(profile).headline.startswith(f"Rank {_STUCK % count} ")
    return timed(partial(summarize_batch, profile))


if __name__ == "__main__":
    seconds, baseline = _report_seconds(_RANKS), _report_seconds(_RANKS // 8)
    figures = f"{seconds:.1f} s", f"{baseline:.2f} s, an eighth as many", f"{seconds / baseline:.0f}x"
    row = Row(
        f"{_RANKS:,} ranks in groups", *figures, f"under {_LIMIT_SECONDS:g} s", seconds < _LIMIT_SECONDS
    )
    sys.exit(print_rows([row]))
