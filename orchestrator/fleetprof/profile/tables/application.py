"""The application's functions by total value, which the formats show as "Your code"."""

from fleetprof.model import summary
from fleetprof.profile.meaning.own_code import FunctionCost, usage_by_function
from fleetprof.profile.model import Profile, SampleRun
from fleetprof.profile.sums import heaviest

# A function is left out if less than this share of its total is in itself and in its library calls.
_KEPT_SHARE = 0.2


def application_functions(
    profile: Profile, runs: list[SampleRun], busy: list[SampleRun], limit: int
) -> list[summary.ApplicationFunction]:
    """Of all `runs`, only the `busy` ones count, unless the application did nothing but wait for work."""
    whole = sum(run.weight for run in runs)
    usages = usage_by_function(profile, busy) or usage_by_function(profile, runs)
    most = max((usage.own for usage in usages.values()), default=0.0)
    kept = [
        (-usage.total, -usage.own, function)
        for function, usage in usages.items()
        if usage.own > 0 and usage.own >= min(_KEPT_SHARE * usage.total, most)
    ]
    return [_entry(usages[function], whole) for *_, function in sorted(kept)[:limit]]


def _entry(usage: FunctionCost, whole: float) -> summary.ApplicationFunction:
    return summary.ApplicationFunction(
        **usage.hottest_line._asdict(),
        self_value=round(usage.in_itself, 6),
        total_value=round(usage.total, 6),
        own_value=round(usage.own, 6),
        self_share=round(usage.in_itself / whole, 6),
        total_share=round(usage.total / whole, 6),
        own_share=round(usage.own / whole, 6),
        application=True,
        caller=summary.Frame(**heaviest(usage.callers)._asdict()) if usage.callers else None,
        spends_in=usage.spends_in(whole),
    )


def held_share(function: summary.ApplicationFunction) -> float:
    """Its own share, or more if its library call calls the application back, as pandas' `apply` does."""
    return max(function.own_share, function.spends_in.share if function.spends_in else 0.0)
