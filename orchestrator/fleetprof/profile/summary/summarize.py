"""Builds the summary of a profile or of a batch."""

from collections.abc import Sequence

from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, TRACED_KINDS
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import (
    MemoryUse,
    MissingMember,
    Outlier,
    ProcessSummary,
    Quality,
    Summary,
)
from fleetprof.profile.findings.context import Context
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.findings.ranking import findings_of
from fleetprof.profile.fleet.headline import fault_sentences, outliers_headline
from fleetprof.profile.fleet.movement import movement_of
from fleetprof.profile.fleet.outliers import find_outliers
from fleetprof.profile.fleet.peers import PeerIndex
from fleetprof.profile.fleet.ranks import loader_waits
from fleetprof.profile.fleet.tasks import idle_count, pile_ups, task_groups
from fleetprof.profile.frames.native import without_native_frames
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.wait_graph import WaitGraph
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.narrow import node_and_pid
from fleetprof.profile.summary.hang import add_hang_report
from fleetprof.profile.summary.in_flight import requests_in_flight
from fleetprof.profile.summary.lines import lines_of
from fleetprof.profile.summary.requests import request_totals
from fleetprof.profile.summary.threads import thread_stack
from fleetprof.profile.summary.waits import wait_totals
from fleetprof.profile.tables.application import application_functions, held_share
from fleetprof.profile.tables.exceptions import exception_totals
from fleetprof.profile.tables.growth import unexplained_growth
from fleetprof.profile.tables.heap import heap_use, holders_of, types_of
from fleetprof.profile.tables.imports import import_totals
from fleetprof.profile.tables.top import top_functions

TOP_FUNCTIONS = 200
_UNSTORED = NextSteps()


def summarize(profile: Profile, steps: NextSteps = _UNSTORED) -> Summary:
    return _summarize(profile, steps)[0]


def _summarize(profile: Profile, steps: NextSteps, *, whole_job: bool = False) -> tuple[Summary, Context]:
    steps = steps._replace(frames=profile.frames)
    top = top_functions(profile, TOP_FUNCTIONS)
    names_code = profile.kind not in CENSUS_KINDS and not unexplained_growth(profile)
    compared = profile if profile.kind in TRACED_KINDS + CENSUS_KINDS else without_native_frames(profile)
    idle = IdleSamples(compared)
    totals, busy = compared.totals(), idle.busy_totals()
    application = application_functions(compared, totals, busy, TOP_FUNCTIONS) if names_code else []
    hottest = None if profile.kind in DUMP_KINDS else max(application, key=held_share, default=None)
    graphs = [WaitGraph(compared, process) for process in compared.processes]
    loaders = loader_waits(compared) if profile.kind in DUMP_KINDS else []
    total, busy_value = (sum(run.weight for run in runs) for runs in (totals, busy))
    peers = PeerIndex(compared)
    requests, waits = request_totals(compared, peers), wait_totals(compared, idle, peers)
    exceptions, imports = exception_totals(compared, busy, total), import_totals(compared, busy, total)
    context = Context(
        compared,
        top,
        application,
        steps,
        graphs,
        idle,
        loaders,
        peers,
        requests,
        waits,
        exceptions,
        imports,
        busy_value,
        None if compared is profile else profile,
        whole_job,
    )
    findings, blame = findings_of(context)
    summary = Summary(
        kind=profile.kind,
        unit=profile.unit,
        total=round(total, 6),
        samples=sum(run.samples for run in totals),
        idle_value=round(total - busy_value, 6),
        application=application,
        packages=list(profile.packages),
        view=dict(steps.view),
        top=top,
        lines=[lines_of(profile, (hottest.function, hottest.file))] if hottest else [],
        requests=requests,
        waits=waits,
        exceptions=exceptions,
        imports=imports,
        quality=_quality(profile),
        findings=findings,
        warnings=profile.warnings,
        processes=[
            ProcessSummary(**vars(process), total=round(process.total, 6)) for process in profile.processes
        ],
        threads=[
            thread_stack(profile, graph, peers, thread, blame)
            for process, graph in zip(profile.processes, graphs, strict=True)
            for thread in process.threads
            if thread.dump and thread.runs and profile.kind in DUMP_KINDS
        ],
        in_flight=requests_in_flight(graphs) if profile.kind in DUMP_KINDS else [],
        tasks=task_groups(compared, graphs, blame, peers),
        idle_tasks=idle_count(graphs),
        memory=_memory_use(profile) if profile.kind in TRACED_KINDS else None,
        holders=holders_of(profile),
        types=types_of(profile),
        heap=heap_use(profile),
        movement=movement_of(graphs, blame),
    )
    return summary, context


def summarize_batch(
    profile: Profile,
    missing: Sequence[MissingMember] = (),
    steps: NextSteps = _UNSTORED,
    *,
    whole_job: bool = True,
) -> Summary:
    """The summary of a merged profile, with how its processes compare."""
    summary, context = _summarize(profile, steps, whole_job=whole_job)
    summary.missing = list(missing)
    piles = pile_ups(context.profile, context.graphs)
    faults = fault_sentences(summary, piles)
    if profile.kind in DUMP_KINDS:
        add_hang_report(summary, context, has_fault=bool(faults))
    else:
        summary.outliers, compared = find_outliers(profile)
        if summary.outliers or not faults:
            summary.headline = outliers_headline(summary.outliers, compared, len(profile.processes))
    summary.stuck = " ".join(faults)
    summary.headline = f"{summary.stuck} {summary.headline}".strip()
    named = {(one.node_id, one.pid) for one in summary.outliers}
    summary.outliers += [one for one in piles if (one.node_id, one.pid) not in named]
    for outlier in summary.outliers:
        outlier.next_step = _next_for(outlier, summary, context.steps)
        outlier.next_command = outlier.next_step.command
    return summary


def _next_for(outlier: Outlier, summary: Summary, steps: NextSteps) -> NextStep:
    """First see whether an odd stack lasts, and then where that process's time goes."""
    process = ProfiledProcess(node_id=outlier.node_id, pid=outlier.pid)
    if summary.kind in CENSUS_KINDS:
        return steps.show(focus=outlier.function)
    if outlier.request == outlier.function:
        return steps.show(process=node_and_pid(process), request=outlier.function)
    if summary.kind not in DUMP_KINDS:
        if any(row.function == outlier.function for row in [*summary.application, *summary.top]):
            return steps.lines(outlier.function, outlier.file)
        return steps.capture("stacks", process)
    if summary.movement:
        return steps.capture("wall", process)
    return steps.capture("stacks", process, repeat=3)


def _memory_use(profile: Profile) -> MemoryUse:
    use = MemoryUse(measure="leaks" if profile.leaks else "peak")
    before = [process.rss_before for process in profile.processes]
    after = [process.rss_after for process in profile.processes]
    # A sum that left some processes out would look like a change in memory use.
    use.rss_before = None if None in before else sum(filter(None, before))
    use.rss_after = None if None in after else sum(filter(None, after))
    return use


def _quality(profile: Profile) -> Quality:
    segments = [segment for process in profile.processes for segment in process.segments]
    modes = {segment.mode for segment in segments}
    quality = Quality(
        sampling=modes.pop() if len(modes) == 1 else "mixed",
        elapsed=round(profile.elapsed, 3),
        partial=profile.partial,
        subject="tasks" if profile.tasks else "threads",
        failed_reads=sum(process.failed_reads for process in profile.processes),
    )
    if samplers := {segment.sampler for segment in segments if segment.mode != "tracing"}:
        quality.sampler = samplers.pop() if len(samplers) == 1 else "mixed"
    sampled = [segment for segment in segments if segment.rate]
    if elapsed := sum(segment.elapsed for segment in sampled):
        quality.rate = round(sum((segment.rate or 0) * segment.elapsed for segment in sampled) / elapsed, 1)
        quality.achieved_rate = round(sum(segment.ticks for segment in sampled) / elapsed, 1)
    return quality
