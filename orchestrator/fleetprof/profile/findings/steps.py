"""Findings about the steps of a training job."""

from collections.abc import Iterator
from statistics import fmean, median
from typing import get_args

from fleetprof.common.text import capitalized, format_value
from fleetprof.model.codes import FindingCode
from fleetprof.model.steps import Phase, Steps
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.fleet.members import member_name, rank_of
from fleetprof.profile.fleet.ranks import jobs_in
from fleetprof.profile.model import ProfiledProcess
from fleetprof.profile.narrow import node_and_pid

_NAMES: dict[Phase, str] = {"waiting": "waiting for other ranks", "gc": "garbage collection"}
_NAMED_SHARE = 0.02
# Of a step: how much longer the others wait than the rank that they wait for, and one phase's part of that.
_LAG_SHARE, _PHASE_SHARE = 0.15, 0.5


def _seconds(seconds: float) -> str:
    return format_value(seconds, "seconds")


def training_steps(context: Context) -> Iterator[Found]:
    if not (steps := [process.steps for process in context.profile.processes if process.steps]):
        return
    seconds, phases = median(each.seconds for each in steps), {p for each in steps for p in each.phases}
    shares = {p: fmean(each.phases.get(p, 0.0) / (each.seconds or 1.0) for each in steps) for p in phases}
    ordered = sorted(shares, key=lambda phase: (-shares[phase], phase))
    split = ", ".join(f"{_NAMES.get(p, p)} {shares[p]:.0%}" for p in ordered if shares[p] >= _NAMED_SHARE)
    over = f", over {len(steps):,} ranks" if steps[1:] else ""
    evidence = {"seconds": seconds, "shares": {phase: round(shares[phase], 3) for phase in ordered}}
    yield Found(
        FindingCode.TRAINING_STEPS, f"A step takes {_seconds(seconds)}{over}: {split}.", evidence, None, False
    )


def slow_rank(context: Context) -> Iterator[Found]:
    for job in jobs_in(context.profile).values():
        timed = [(process, process.steps) for _, process in job if process.steps]
        # Ranks that don't all work together may rightly differ.
        if timed[1:] and not any(each.membership and each.membership.has_subgroups for each, _ in timed):
            yield from _slowest(context, timed)


def _slowest(context: Context, timed: list[tuple[ProfiledProcess, Steps]]) -> Iterator[Found]:
    process, own = min(timed, key=lambda pair: pair[1].phases.get("waiting", 0.0))
    others = [steps for each, steps in timed if each is not process]
    usual = {p: median(each.phases.get(p, 0.0) for each in others) for p in get_args(Phase)}
    lag = usual["waiting"] - own.phases.get("waiting", 0.0)
    phase = max(own.phases, key=lambda each: own.phases[each] - usual[each])
    if lag < _LAG_SHARE * own.seconds:
        return
    detail = (
        f"{capitalized(member_name(process, with_pid=True))} holds the others up by {_seconds(lag)} a step"
    )
    if is_clear := own.phases[phase] - usual[phase] >= _PHASE_SHARE * lag:
        detail += f": its phase `{_NAMES.get(phase, phase)}` takes {_seconds(own.phases[phase])}, and theirs "
        detail += _seconds(usual[phase])
    evidence: dict[str, object] = {
        "node_id": process.node_id,
        "pid": process.pid,
        "rank": rank_of(process.labels),
    }
    evidence |= {"phase": phase if is_clear else None, "seconds": round(lag, 4)}
    yield Found(
        FindingCode.SLOW_RANK, f"{detail}.", evidence, context.steps.show(process=node_and_pid(process))
    )
