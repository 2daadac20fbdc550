"""The checks that turn readings into health problems."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import HealthCode
from fleetprof.model.health import HealthProblem, Part, QueueHealth, StoreHealth
from fleetprof.model.protocol import PROTOCOL, upgrade_needed
from fleetprof.store.nodes import KnownNode, last_to_leave

Problems = Iterator[HealthProblem]

_NEARLY_FULL = 0.9
# A queue that workers clear within this time is a burst, not a backlog.
_BACKLOG_SECONDS = 5.0
_STALL_SECONDS = 1.0
# For how many iterations of the control loop a stall is reported. Each is about 30 s.
_STALL_READINGS = {"api": 60, "worker": 60, "agent": 10}
_MAX_NAMED = 10
_MAX_ENDS_TOLD = 3
_CHECK_WORKERS = "Check the workers with `fleetprof workers`. If they are at --max-in-flight, start more."


def error(code: HealthCode, detail: str, remedy: str) -> HealthProblem:
    return HealthProblem(severity="error", code=code, detail=detail, remedy=remedy)


def warning(code: HealthCode, detail: str, remedy: str) -> HealthProblem:
    return HealthProblem(severity="warning", code=code, detail=detail, remedy=remedy)


def of_workers(workers: Sequence[Part], queue: QueueHealth) -> Problems:
    if any(worker.status == "online" for worker in workers):
        yield from of_silent_parts(workers)
        return
    detail = no_worker_detail(workers)
    if queue.depth:
        detail += f" {plural(queue.depth, 'capture')} {'is' if queue.depth == 1 else 'are'} waiting."
    yield error(HealthCode.NO_WORKER, detail, "Start `fleetprof-worker`, with the API's --redis-url.")


def no_worker_detail(workers: Sequence[Part]) -> str:
    latest = sorted(workers, key=_silence)[:_MAX_ENDS_TOLD]
    ends = "".join(f" The {_name(each)} {_how_it_ended(each)}." for each in latest)
    return f"No worker is running, so no capture can start.{ends}"


def of_silent_parts(parts: Sequence[Part]) -> Problems:
    """Silent APIs or workers. A restart changes the id, so any later start counts as a replacement."""
    starts = [part.started_at for part in parts if part.status != "silent" and part.started_at]
    lost = [
        part for part in parts if part.status == "silent" and all(at < part.last_seen_at for at in starts)
    ]
    for part in lost[:_MAX_NAMED]:
        yield warning(
            HealthCode.API_SILENT if part.type == "api" else HealthCode.WORKER_SILENT,
            f"The {_name(part)} has been silent for {_silence(part):.0f} s. The others are still running.",
            "Check its log, and start it again. It is forgotten after 10 minutes.",
        )


def of_nodes(nodes: Sequence[KnownNode]) -> Problems:
    if not any(node.online for node in nodes):
        detail = "No agent is online, so there is nothing to profile."
        if nodes:
            detail += f" {last_to_leave(nodes).why_offline}"
        yield error(HealthCode.NO_AGENT, detail, "Start `fleetprof-agent` on each node.")
    silent = [node for node in nodes if node.status == "silent" and node.is_expected]
    for node in silent[:_MAX_NAMED]:
        yield warning(
            HealthCode.AGENT_SILENT,
            f"The agent of node {node.node_id} is silent: no heartbeat for {node.silent_seconds:.0f} s.",
            f"Check it and its network. If it is gone for good: `fleetprof nodes --forget {node.node_id}`.",
        )
    if silent[_MAX_NAMED:]:
        detail = f"{len(silent):,} agents are silent in all."
        yield warning(HealthCode.AGENT_SILENT, detail, "`fleetprof nodes --status silent` lists them.")


def of_queue(queue: QueueHealth) -> Problems:
    if queue.depth >= _NEARLY_FULL * queue.limit:
        full = queue.depth >= queue.limit
        yield (error if full else warning)(
            HealthCode.QUEUE_FULL,
            f"The queue is {'full' if full else 'nearly full'}: {queue.depth:,} of {queue.limit:,} captures.",
            f"{_CHECK_WORKERS} Or raise --max-queued.",
        )
    # A queue that is 10% below its recent peak is draining.
    if queue.oldest_wait < _BACKLOG_SECONDS or queue.depth < 0.9 * max(queue.recent, default=0):
        return
    waited = f"The oldest has waited {queue.oldest_wait:.0f} s."
    lowest = min(queue.recent, default=queue.depth)
    if queue.depth > lowest:
        detail = f"The queue is growing: from {lowest:,} to {plural(queue.depth, 'capture')}. {waited}"
        yield warning(HealthCode.QUEUE_GROWING, detail, _CHECK_WORKERS)
    elif queue.depth == max(queue.recent, default=queue.depth):
        detail = f"The queue is not moving: it stays at {plural(queue.depth, 'capture')}. {waited}"
        yield warning(HealthCode.QUEUE_STUCK, detail, _CHECK_WORKERS)


def of_store(store: StoreHealth, eviction_policy: str, *, save_failed: bool = False) -> Problems:
    used, limit = store.memory_bytes or 0, store.max_memory_bytes
    if limit and used >= _NEARLY_FULL * limit:
        full = used >= limit
        yield (error if full else warning)(
            HealthCode.STORE_NEARLY_FULL,
            f"The store is {'full' if full else 'nearly full'}: "
            f"Redis uses {_usage(used, limit)} `maxmemory`. At the limit, new captures are refused.",
            "Raise `maxmemory`, or lower --store-budget-bytes or --retention.",
        )
    if store.result_bytes >= _NEARLY_FULL * store.budget_bytes:
        yield warning(
            HealthCode.STORE_NEARLY_FULL,
            f"The store is nearly full: results use {_usage(store.result_bytes, store.budget_bytes)} budget. "
            "At the limit, the oldest are evicted before they expire.",
            "Pin those that must stay. Raise --store-budget-bytes, or lower --retention.",
        )
    if limit and eviction_policy not in ("", "noeviction"):
        yield warning(
            HealthCode.STORE_EVICTS,
            f"Redis's `maxmemory-policy` is {eviction_policy}, so a full Redis drops requests and results.",
            "Set it to noeviction.",
        )
    if save_failed:
        yield warning(
            HealthCode.STORE_NEARLY_FULL,
            "Redis's last snapshot or AOF rewrite failed, as it does on a nearly full disk.",
            "Its log has the error. Keep twice its `used_memory` free on that disk.",
        )


def of_event_loops(parts: Sequence[Part]) -> Problems:
    stalled = sorted((part for part in parts if _stall(part)), key=_stall, reverse=True)
    for part in stalled[:_MAX_NAMED]:
        how = "Start it with --watch-lag to get a profile of its next stall. " if part.type == "api" else ""
        yield warning(
            HealthCode.EVENT_LOOP_STALLED,
            f"The event loop of the {_name(part)} recently stalled for {_stall(part):.1f} s.",
            f"{how}Check whether its machine is short of CPU or memory.",
        )


def of_protocols(parts: Sequence[Part]) -> Problems:
    others = [part for part in parts if part.status == "online" and part.protocol != PROTOCOL]
    for part in others[:_MAX_NAMED]:
        problem = upgrade_needed(_name(part), part.protocol).problem
        # One such worker stops every capture, and one such agent only those on its node.
        report = error if part.type == "worker" and part.protocol < PROTOCOL else warning
        yield report(HealthCode.UPGRADE_NEEDED, problem.detail, problem.remedy)
    if others[_MAX_NAMED:]:
        detail = f"{len(others):,} parts in all have another protocol than this API."
        yield warning(
            HealthCode.UPGRADE_NEEDED, detail, "`fleetprof nodes --fields node_id,protocol` lists agents."
        )


def of_switch(captures_enabled: bool) -> Problems:
    if not captures_enabled:
        yield warning(
            HealthCode.CAPTURES_DISABLED,
            "New captures are switched off, also for rules and lag watchers.",
            "An admin runs `fleetprof captures on`, or restarts the API without --disable-captures.",
        )


def unhealthy_first(agent: Part) -> tuple[bool, bool, float, str]:
    return agent.status != "silent", agent.status != "online", -_stall(agent), agent.id


def _stall(part: Part) -> float:
    """The worst recent delay, or 0 if it is too short to matter."""
    worst = max(part.event_loop_delay.recent[-_STALL_READINGS[part.type] :], default=0.0)
    return worst if worst >= _STALL_SECONDS and part.status == "online" else 0.0


def _name(part: Part) -> str:
    if part.type == "agent":
        return f"agent of node {part.id}"
    title = "API" if part.type == "api" else part.type
    return f"{title} {part.id[:8]}" + (f" (pid {part.pid} on {part.host})" if part.host else "")


def _how_it_ended(part: Part) -> str:
    how = f"was stopped by {part.stopped_by}" if part.stopped_by else "went silent"
    return f"{how} {_silence(part):.0f} s ago"


def _silence(part: Part) -> float:
    return max((datetime.now(UTC) - part.last_seen_at).total_seconds(), 0)


def _usage(used: int, limit: int) -> str:
    return f"{format_bytes(used)}, {used / limit:.0%} of the {format_bytes(limit)}"
