"""Lists, creates and deletes recorders on behalf of a caller."""

import json
from collections.abc import Sequence
from contextlib import aclosing

from fleetprof.api.auth.callers import Caller
from fleetprof.api.named import NamedManager
from fleetprof.common.errors import Problem
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.options import RECORDING
from fleetprof.model.recorders import RECORDING_RATE, Death, Recorder, RecorderSpec, RecorderState
from fleetprof.model.requests import Selector
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.named import UNREADABLE
from fleetprof.store.nodes import KnownNode, Nodes, last_to_leave
from fleetprof.store.recorders import RecorderStore, StoredRecorder
from fleetprof.store.records import Records

_DEATHS_SHOWN = 3
_BUDGET_FLAGS = {"cpu": "--recording-cpu-budget", "memory": "--recording-memory-bytes"}


class RecorderManager(NamedManager[RecorderSpec, Recorder]):
    _store: RecorderStore
    _health_code = HealthCode.RECORDER_FAILING
    # A budget that slows recording is intended, and health already reports an unreachable agent.
    _harmless = (ErrorCode.CAPPED, ErrorCode.AGENT_UNREACHABLE)

    def __init__(
        self, store: RecorderStore, nodes: Nodes, destinations: DestinationStore, records: Records
    ) -> None:
        self._store, self._nodes, self._destinations, self._records = store, nodes, destinations, records

    async def visible(self, caller: Caller, name: str | None = None) -> list[Recorder]:
        recorders = [each for each in await self._checked_by_health(caller) if name in (None, each.name)]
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

    async def _checked_by_health(self, caller: Caller) -> list[Recorder]:
        """Without their deaths, which take a scan to find."""
        stored = await self._store.read()
        nodes = await self._nodes.all() if stored and not caller.token.labels else None
        shown = [_as_shown(each, nodes) for each in stored]
        return [recorder for recorder in shown if caller.may_see_selector(recorder.selector)]

    async def put(self, caller: Caller, spec: RecorderSpec, *, site: str, replace: bool) -> Recorder:
        await self._destinations.require(spec.notify, "")
        await self._store.put(spec, caller.name, replace=replace)
        return await self.named(caller, spec.name)


def _as_shown(stored: StoredRecorder, nodes: Sequence[KnownNode] | None) -> Recorder:
    recorder = Recorder(**json.loads(stored.spec_json), updated_at=stored.updated, updated_by=stored.by)
    if nodes is not None:
        spec = stored.spec
        recorder.state = (
            state_of(spec.name, spec.selector, nodes) if spec else RecorderState(problem=UNREADABLE)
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
