"""The finding about a process that is short of CPU."""

from collections.abc import Iterator

from fleetprof.common.text import format_value
from fleetprof.model.codes import FindingCode
from fleetprof.model.next_step import NextStep
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.meaning.idle import uses_no_cpu
from fleetprof.profile.meaning.wait_graph import WaitGraph

# Time without a core: as a share of the time that threads wanted one, and of the whole capture.
_STARVED_SHARE, _STARVED_TIME = 0.25, 0.1
# With this much it explains why the process is slow. Less only describes a crowded node.
_THROTTLED_TIME, _CROWDED_SHARE, _CROWDED_TIME = 0.3, 0.75, 0.5


def cpu_starved(_: Context, graph: WaitGraph) -> Iterator[Found]:
    process = graph.process
    throttled, ran = process.throttled_seconds or 0.0, process.cpu_seconds or 0.0
    # Some kernels count throttled time as waiting for a core too, so the two aren't added up.
    waited = max(process.run_queue_seconds or 0.0, throttled)
    if waited <= max(_STARVED_SHARE * (waited + ran), _STARVED_TIME * process.elapsed) or uses_no_cpu(
        process
    ):
        return
    cause = f"its threads waited {format_value(waited, 'seconds')} for a core"
    remedy = "Give it more cores, or run less beside it."
    explains = waited >= max(_CROWDED_SHARE * (waited + ran), _CROWDED_TIME * process.elapsed)
    if throttled >= waited / 2:
        cause = f"its cgroup's CPU limit throttled it for {format_value(throttled, 'seconds')}"
        remedy, explains = "Raise the limit, or use less CPU.", throttled >= _THROTTLED_TIME * process.elapsed
    yield Found(
        FindingCode.CPU_STARVED,
        f"The process is short of CPU: in {process.elapsed:.1f} s it ran for {format_value(ran, 'seconds')}, "
        f"and {cause}. {remedy}",
        {
            **process.model_dump(include={"cpu_seconds", "run_queue_seconds", "throttled_seconds"}),
            "elapsed": round(process.elapsed, 3),
        },
        NextStep(action="ps", node_id=process.node_id),
        fault=explains,
        process=process,
        weight=waited,
    )
