"""From a batch's selector or targets to its members, after the batch has been accepted."""

import asyncio
import logging
import random
from collections import defaultdict
from itertools import zip_longest

from fleetprof.api.fleet.locator import Directory
from fleetprof.api.fleet.processes import Fleet, Survey
from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.globs import has_labels, shared_labels
from fleetprof.common.text import plural, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.requests import Selector, Target
from fleetprof.store.batches import Batches, Plan, Wish
from fleetprof.store.nodes import Nodes
from fleetprof.store.stored_record import Resolution, Spec

log = logging.getLogger(__name__)


class Resolver:
    def __init__(self, batches: Batches, nodes: Nodes, fleet: Fleet, max_targets: int) -> None:
        self._batches, self._nodes, self._fleet, self._max_targets = batches, nodes, fleet, max_targets
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def begin(self, batch_id: str) -> None:
        if batch_id not in self._tasks:
            task = self._tasks[batch_id] = asyncio.create_task(self._resolve(batch_id))
            task.add_done_callback(lambda _: self._tasks.pop(batch_id))

    async def take_over(self) -> None:
        for batch_id in await self._batches.take_unresolved():
            self.begin(batch_id)

    async def close(self) -> None:
        """What isn't done in a moment is left for another API."""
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
            detail, remedy = (
                "The API hit an error of its own.",
                "Its log has the traceback. Please report it.",
            )
            await self._batches.fail(
                batch_id, Problem(code=ErrorCode.INTERNAL_ERROR, detail=detail, remedy=remedy), Resolution()
            )

    async def _store_plan(self, batch_id: str, spec: Spec, wish: Wish) -> None:
        plan, resolution, problem = await self.plan(spec, wish)
        if problem is None:
            try:
                await self._batches.set_plan(batch_id, plan, resolution)
                return
            except FleetprofError as error:
                if error.code == ErrorCode.STORE_UNAVAILABLE:
                    raise
                problem = error.problem
        await self._batches.fail(batch_id, problem, resolution)

    async def plan(self, spec: Spec, wish: Wish) -> tuple[Plan, Resolution, Problem | None]:
        """Who would be profiled, and why that can't be done, if it can't."""
        problem, resolution = None, Resolution()
        if spec.selector is None:
            nodes = {n.node_id: n for n in await self._nodes.all() if has_labels(n.labels, spec.scope)}
            members = await asyncio.to_thread(_locate_all, Directory(nodes.values()), wish.targets)
        else:
            selector = Selector.model_validate(spec.selector)
            survey = await self._fleet.survey(selector, spec.scope)
            nodes = survey.nodes
            members = [PlannedTarget(**dict(process)) for process in survey.select(selector, wish.asker)]
            resolution = Resolution(warnings=survey.warnings, missing_nodes=survey.missing_nodes)
            problem = None if members else _no_match(selector, survey)
        if wish.sample and wish.sample < len(members):
            detail = (
                f"This is a sample of {wish.sample:,} of {len(members):,} processes, spread across nodes."
            )
            resolution.warnings.append(Notice(code=WarningCode.SAMPLED, detail=detail))
            members = _spread(members, wish.sample)
        if len(members) > self._max_targets:
            problem = too_many_targets(len(members), self._max_targets).problem
        used = [nodes[node_id] for node_id in {member.node_id for member in members} if node_id in nodes]
        resolution.node_labels = shared_labels(node.labels for node in used)
        warned = any(warning.code != WarningCode.SAMPLED for warning in resolution.warnings)
        resolution.names_other_nodes = warned or any(member.error for member in members)
        return Plan(members=members, node_labels={n.node_id: n.labels for n in used}), resolution, problem


def too_many_targets(count: int, limit: int) -> FleetprofError:
    return FleetprofError(
        ErrorCode.TOO_LARGE,
        f"This batch would have {count:,} members; the limit is {limit:,}.",
        "Take a `sample` (--sample N), or split it.",
    )


def _locate_all(directory: Directory, targets: list[Target]) -> list[PlannedTarget]:
    """A target that is listed twice is profiled once."""
    members: dict[tuple[str, int | None, str | None], PlannedTarget] = {}
    for target in targets:
        try:
            node_id, error = directory.locate(target).node_id, None
        except FleetprofError as failure:
            node_id, error = target.node_id or target.ip or "", failure.problem
        member = PlannedTarget(node_id=node_id, pid=target.pid, process_key=target.process_key, error=error)
        members.setdefault((node_id, target.pid, target.process_key), member)
    return list(members.values())


def _spread(members: list[PlannedTarget], size: int) -> list[PlannedTarget]:
    """One from each node in turn, at random, so that no node or process is always left out."""
    by_node = defaultdict(list)
    for index in random.sample(range(len(members)), len(members)):
        by_node[members[index].node_id].append(index)
    in_turn = [index for turn in zip_longest(*by_node.values()) for index in turn if index is not None]
    return [members[index] for index in sorted(in_turn[:size])]


def _no_match(selector: Selector, survey: Survey) -> Problem:
    answered = [node_id for node_id in survey.nodes if node_id not in survey.missing_nodes]
    searched = len({process.process_key for process in survey.processes})
    detail = f"No Python process has {shorten(str(selector), 300)}. "
    if answered:
        names = shorten(", ".join(answered), 200)
        detail += f"Searched {plural(searched, 'process')} on {plural(len(answered), 'node')} ({names})."
    else:
        detail += "No node that could hold one is online."
    if survey.missing_nodes:
        detail += f" Out of reach: {shorten(', '.join(survey.missing_nodes), 200)}."
    return Problem(
        code=ErrorCode.NO_MATCH, detail=detail, remedy="`fleetprof ps` lists what the agents can see."
    )
