"""Lists, creates and deletes recorders on behalf of a caller."""

import json
from collections.abc import Sequence
from contextlib import aclosing

from fleetprof.api.auth.callers import Caller
from fleetprof.api.health.problems import warning
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.health import HealthProblem
from fleetprof.model.options import RECORDING
from fleetprof.model.recorders import RECORDING_RATE, Death, Recorder, RecorderSpec, RecorderState
from fleetprof.model.requests import Selector
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.nodes import KnownNode, Nodes, last_to_leave
from fleetprof.store.recorders import RecorderStore, StoredRecorder
from fleetprof.store.records import Records

_DEATHS_SHOWN = 3
# The budget works, or health names the agent itself.
_NOT_FOR_HEALTH = (ErrorCode.CAPPED, ErrorCode.AGENT_UNREACHABLE)
_BUDGET_FLAGS = {"cpu": "--recording-cpu-budget", "memory": "--recording-memory-bytes"}
_NEWER_VERSION = Problem(
    code=ErrorCode.UNSUPPORTED_DATA,
    detail="A newer version of fleetprof wrote it, and this API doesn't pass it on.",
    remedy="Upgrade the API.",
)


class RecorderManager:
    def __init__(
        self, store: RecorderStore, nodes: Nodes, destinations: DestinationStore, records: Records
    ) -> None:
        self._store, self._nodes, self._destinations, self._records = store, nodes, destinations, records

    async def visible(self, caller: Caller, name: str | None = None) -> list[Recorder]:
        recorders = [each for each in await self._without_deaths(caller) if name in (None, each.name)]
        for recorder in recorders:
            recorder.selector = caller.shown_selector(recorder.selector)
            if recorder.state:
                recorder.state.last_deaths = await self._last_deaths(caller, recorder.name)
        return recorders

    async def _last_deaths(self, caller: Caller, name: str) -> list[Death]:
        deaths: list[Death] = []
        terms = [f"tag=recorder={name}", "tag=trigger=exit"]
        async with aclosing(self._records.scan("profile", terms, chunk=_DEATHS_SHOWN)) as records:
            async for record in records:
                spec = record.spec
                # Any token can set those tags.
                if spec.submitted_by == f"recorder:{name}" and spec.trigger and caller.may_read(record):
                    time = spec.options.get("until") or record.created
                    deaths.append(
                        Death(
                            profiling_id=record.id,
                            time=time,
                            node_id=record.node,
                            pid=spec.pid,
                            detail=spec.trigger.detail,
                        )
                    )
                if len(deaths) == _DEATHS_SHOWN:
                    break
        return deaths

    async def _without_deaths(self, caller: Caller) -> list[Recorder]:
        stored = await self._store.read()
        nodes = await self._nodes.all() if stored and not caller.token.labels else None
        shown = [_as_shown(each, nodes) for each in stored]
        return [recorder for recorder in shown if caller.may_see_selector(recorder.selector)]

    async def named(self, caller: Caller, name: str) -> Recorder:
        for recorder in await self.visible(caller, name):
            return recorder
        raise _no_such_recorder(name)

    async def put(self, caller: Caller, spec: RecorderSpec, *, replace: bool) -> Recorder:
        await self._destinations.require(spec.notify, "")
        await self._store.put(spec, caller.name, replace=replace)
        return await self.named(caller, spec.name)

    async def delete(self, caller: Caller, name: str) -> None:
        if not await self._store.delete(name, caller.name):
            raise _no_such_recorder(name)

    async def problems(self, caller: Caller) -> list[HealthProblem]:
        return [
            warning(
                HealthCode.RECORDER_FAILING, f"Recorder {recorder.name}: {problem.detail}", problem.remedy
            )
            for recorder in await self._without_deaths(caller)
            if recorder.state and (problem := recorder.state.problem) and problem.code not in _NOT_FOR_HEALTH
        ]


def _as_shown(stored: StoredRecorder, nodes: Sequence[KnownNode] | None) -> Recorder:
    recorder = Recorder(**json.loads(stored.spec_json), updated_at=stored.updated, updated_by=stored.by)
    if nodes is not None:
        spec = stored.spec
        recorder.state = (
            state_of(spec.name, spec.selector, nodes) if spec else RecorderState(problem=_NEWER_VERSION)
        )
        selected = [node for node in nodes if spec and node.may_match(spec.selector)]
        if selected and not any(node.online for node in selected):
            detail = f"No node that it selects is online. {last_to_leave(selected).why_offline}"
            remedy = "Start `fleetprof-agent` there."
            recorder.state.problem = Problem(code=ErrorCode.AGENT_UNREACHABLE, detail=detail, remedy=remedy)
    return recorder


def state_of(name: str, selector: Selector, nodes: Sequence[KnownNode]) -> RecorderState:
    candidates = [node for node in nodes if node.online and node.may_match(selector)]
    state = RecorderState()
    for node in candidates:
        recording = node.registration.recording
        if not (recording and (status := recording.recorders.get(name))):
            continue
        state.exits_capped += status.exits_capped
        if status.processes:
            state.processes, state.nodes = state.processes + status.processes, state.nodes + 1
        if status.rate is not None:
            state.rate = status.rate if state.rate is None else min(status.rate, state.rate)
        if status.unreadable:
            state.problem = Problem(
                code=ErrorCode.NOT_RECORDED,
                detail=f"{plural(status.unreadable, 'process')} on node {node.node_id} can't be recorded. "
                f"{status.example}.",
                remedy="Only what the builtin sampler reads can be recorded. Narrow the selector.",
            )
        elif status.slowed and not state.problem:
            state.problem = Problem(
                code=ErrorCode.CAPPED,
                detail=f"Node {node.node_id} records {plural(status.slowed, 'process')} at less than "
                f"{RECORDING_RATE} Hz, to stay within its {status.limited_by.replace('cpu', 'CPU')} budget. "
                f"The slowest is pid {status.slowest_pid}, at {status.slowest_rate:g} Hz.",
                remedy=f"Record fewer processes, or raise {_BUDGET_FLAGS[status.limited_by]}.",
            )
        elif recording.not_saved and not state.problem:
            state.problem = Problem(
                code=ErrorCode.NOT_RECORDED,
                detail=f"The recordings on node {node.node_id} won't survive a restart of its agent, which "
                f"can't write them to disk: {recording.not_saved}.",
                remedy="Give that agent a --state-dir that it can write.",
            )
    if candidates and not any(node.registration.recording for node in candidates):
        state.problem = not_allowed("No node that it selects allows recording.")
    return state


def not_allowed(detail: str) -> Problem:
    remedy = f"Start the agent (or `fleetprof up`) with {RECORDING.flag}."
    return Problem(code=ErrorCode.NOT_RECORDED, detail=detail, remedy=remedy)


def _no_such_recorder(name: str) -> FleetprofError:
    detail = f"No recorder is named {name}."
    return FleetprofError(ErrorCode.NOT_FOUND, detail, "`fleetprof recorders` lists them.")
