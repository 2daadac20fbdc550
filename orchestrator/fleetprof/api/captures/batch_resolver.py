"""Resolves an accepted batch's selector or targets to its members."""

import asyncio
import logging

from fleetprof.api.fleet.locator import NodeIndex
from fleetprof.api.fleet.processes import ProcessLister
from fleetprof.api.http.problems import internal_error
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.common.globs import has_labels, shared_labels
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.listing import makeup_of, no_match, sample_of
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.requests import Selector, Target
from fleetprof.store.batches import Batches, PendingTargets, Plan
from fleetprof.store.nodes import Nodes
from fleetprof.store.stored_record import Resolution, Spec

log = logging.getLogger(__name__)


class BatchResolver:
    def __init__(self, batches: Batches, nodes: Nodes, lister: ProcessLister, max_targets: int) -> None:
        self._batches, self._nodes, self._lister, self._max_targets = batches, nodes, lister, max_targets
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def begin(self, batch_id: str) -> None:
        if batch_id not in self._tasks:
            task = self._tasks[batch_id] = asyncio.create_task(self._resolve(batch_id))
            task.add_done_callback(lambda _: self._tasks.pop(batch_id))

    async def take_over(self) -> None:
        for batch_id in await self._batches.take_unresolved():
            self.begin(batch_id)

    async def close(self) -> None:
        """Waits briefly. Another API takes over any batch that is still unresolved."""
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks.values(), timeout=2)
            for task in unfinished:
                task.cancel()

    async def _resolve(self, batch_id: str) -> None:
        try:
            while found := await self._batches.read_plan(batch_id):
                batch, step = found
                if isinstance(step, Plan):
                    await self._batches.add_members(batch, step)
                else:
                    await self._store_plan(batch_id, batch.spec, step)
        except FleetprofError as error:
            log.warning("will resolve it later: %s", error.detail, extra={"batch_id": batch_id})
        except Exception:
            log.exception("resolving crashed", extra={"batch_id": batch_id})
            await self._batches.fail(batch_id, internal_error().problem, Resolution())

    async def _store_plan(self, batch_id: str, spec: Spec, pending: PendingTargets) -> None:
        plan, resolution, problem = await self.plan(spec, pending)
        if problem is None:
            try:
                await self._batches.set_plan(batch_id, plan, resolution)
                return
            except FleetprofError as error:
                if error.code == ErrorCode.STORE_UNAVAILABLE:
                    raise
                problem = error.problem
        await self._batches.fail(batch_id, problem, resolution)

    async def plan(self, spec: Spec, pending: PendingTargets) -> tuple[Plan, Resolution, Problem | None]:
        """Returns the members, how they were found, and the problem that fails the batch, if any."""
        problem, resolution = None, Resolution()
        if spec.selector is None:
            known = [node for node in await self._nodes.all() if has_labels(node.labels, spec.scope)]
            nodes = {node.node_id: node.labels for node in known}
            members = await asyncio.to_thread(_locate_all, NodeIndex(known), pending.targets)
            members = [self._lister.describe(member) for member in members]
        else:
            selector = Selector.model_validate(spec.selector)
            listing = await self._lister.collect([selector], spec.scope, options=spec.options)
            nodes = listing.nodes
            members = [PlannedTarget(**dict(process)) for process in listing.select(selector, pending.asker)]
            missing = {node_id: why.detail for node_id, why in listing.missing_nodes.items()}
            resolution = Resolution(warnings=listing.warnings, missing_nodes=missing)
            problem = None if members else no_match(selector, listing)
        if pending.sample and pending.sample < len(members):
            members, sampled = sample_of(members, pending.sample)
            resolution.warnings.append(sampled)
        if len(members) > self._max_targets:
            problem = too_many_targets(len(members), self._max_targets).problem
        used = {member.node_id: nodes[member.node_id] for member in members if member.node_id in nodes}
        resolution.node_labels = shared_labels(used.values())
        resolution.makeup = makeup_of([member for member in members if not member.error])
        warned = any(warning.code != WarningCode.SAMPLED for warning in resolution.warnings)
        resolution.names_other_nodes = warned or any(member.error for member in members)
        return Plan(members=members, node_labels=used), resolution, problem


def too_many_targets(count: int, limit: int) -> FleetprofError:
    return FleetprofError(
        ErrorCode.TOO_LARGE,
        f"This batch would have {count:,} members; the limit is {limit:,}.",
        "Take a `sample` (--sample N), or split it.",
    )


def _locate_all(node_index: NodeIndex, targets: list[Target]) -> list[PlannedTarget]:
    """A target that is listed twice is profiled once."""
    members: dict[tuple[str, int | None, str | None], PlannedTarget] = {}
    for target in targets:
        try:
            node_id, error = node_index.locate(target).node_id, None
        except FleetprofError as failure:
            node_id, error = target.node_id or target.ip or "", failure.problem
        member = PlannedTarget(node_id=node_id, pid=target.pid, process_key=target.process_key, error=error)
        members.setdefault((node_id, target.pid, target.process_key), member)
    return list(members.values())
