"""`fleetprof health`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.client import flows
from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes, plural
from fleetprof.model.health import Health, Part, Statistics

_STYLES = {"error": "bold red", "warning": "yellow"}


def health(
    node: arguments.Nodes = None,
    limit: Annotated[
        int, typer.Option(min=0, help="The most agents to list. Those with problems come first.")
    ] = 20,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Every statistic of each part.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """What is wrong with the service, and how each part is doing. Exits with 1 on an error."""
    reply = connect().json("GET", "/health", {"node_id": node, "limit": limit})
    exit_status = 1 if reply["status"] == "error" else 0
    terminal.finish_if_json(reply, exit_status)
    _print(flows.parse(Health, reply), verbose)
    raise typer.Exit(exit_status)


def _print(health: Health, verbose: bool) -> None:
    if not health.problems:
        terminal.say("All is well.", "green")
    for problem in health.problems:
        terminal.say(f"{problem.severity.capitalize()}: {problem.detail}", _STYLES.get(problem.severity, ""))
        terminal.say(f"  {problem.remedy}")
    terminal.say("")
    for line in _totals(health):
        terminal.say(line)
    parts = [*health.apis, *health.workers, *health.agents]
    terminal.table(map(_row, parts))
    if verbose:
        for part in parts:
            _print_part(part)
    else:
        terminal.note("DELAY: event-loop delay. WAIT: queue wait. BEAT: heartbeat delay. -v shows more.")


def _totals(health: Health) -> Iterator[str]:
    queue, store = health.queue, health.store
    if not (queue and store):
        return
    oldest = f", the oldest for {format_seconds(queue.oldest_wait)}" if queue.depth else ""
    yield f"Queue   {queue.depth:,} waiting{oldest}; {queue.in_flight:,} in flight"
    results = f"results take {format_bytes(store.result_bytes)} of {format_bytes(store.budget_bytes)}"
    redis = f"; Redis uses {format_bytes(store.memory_bytes)}" if store.memory_bytes else ""
    most = f" of {format_bytes(store.max_memory_bytes)}" if store.max_memory_bytes else ""
    yield f"Store   {plural(store.profiles, 'profile')}; {results}{redis}{most}"
    counts = ", ".join(f"{count:,} {status}" for status, count in health.agent_counts.items() if count)
    listed = (
        f"; {len(health.agents):,} listed" if len(health.agents) < sum(health.agent_counts.values()) else ""
    )
    yield f"Agents  {counts or 'none'}{listed}"
    yield ""


def _row(part: Part) -> terminal.Row:
    is_online = part.status == "online"
    return {
        "PART": part.type,
        "ID": part.id if part.type == "agent" else part.id[:8],
        "STATUS": part.status if is_online else f"{part.status} {terminal.ago(part.last_seen_at)}",
        ">UP": format_seconds(part.uptime) if is_online else None,
        ">LOOPS/S": part.loops_per_second and f"{part.loops_per_second:.2f}",
        ">LOOP P95": format_seconds(part.loop_duration.p95),
        ">DELAY MAX": format_seconds(part.event_loop_delay.max),
        ">WAIT P95": format_seconds(part.queue_wait.p95),
        ">BEAT P95": format_seconds(part.heartbeat_delay.p95),
        ">CALLS": part.calls_in_flight,
        ">MEMORY": part.memory_bytes and format_bytes(part.memory_bytes),
        "HOST": part.host,
    }


def _print_part(part: Part) -> None:
    terminal.say("")
    terminal.say(f"{part.type} {part.id}", "bold")
    if not (part.started_at and part.last_loop_at):
        terminal.say("It has sent no readings lately.")
        return
    facts = [
        f"Started {part.started_at:%Y-%m-%d %H:%M:%SZ}",
        f"{plural(part.loop_count, 'loop')}, the last {terminal.ago(part.last_loop_at)}",
    ]
    if part.expected_sleep is not None:
        facts.append(f"slept {part.actual_sleep:.3f} s for an expected {part.expected_sleep:.3f} s")
    if part.asyncio_tasks is not None:
        facts.append(plural(part.asyncio_tasks, "asyncio task"))
    terminal.say("; ".join(facts) + ".")
    series = {
        "control loop": part.loop_duration,
        **{f"  {name}": statistics for name, statistics in part.phases.items()},
        "queue wait": part.queue_wait,
        "heartbeat delay": part.heartbeat_delay,
        "event-loop delay": part.event_loop_delay,
    }
    terminal.table(_statistics_row(name, statistics) for name, statistics in series.items())


def _statistics_row(name: str, of: Statistics) -> terminal.Row:
    seconds = {">MEAN": of.mean, ">STDDEV": of.stddev, ">MIN": of.min, ">P95": of.p95, "MAX": of.max}
    return {
        "READING": name,
        ">COUNT": of.count,
        **{key: format_seconds(value) for key, value in seconds.items()},
    }
