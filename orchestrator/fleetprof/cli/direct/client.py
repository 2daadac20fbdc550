"""Takes captures and lists processes through probes. It stands in for the client of a service."""

from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from fleetprof.cli.direct import replies
from fleetprof.cli.direct.history import as_page
from fleetprof.cli.direct.probes import Probes
from fleetprof.cli.direct.running import DirectPlan, RunningJob
from fleetprof.cli.inputs.arguments import mapping
from fleetprof.client.errors import invalid_request
from fleetprof.client.options import batch_body, request_body
from fleetprof.client.plain import Json
from fleetprof.common.errors import FleetprofError, Notice, Problem, ProfilingFailed, RequestRefused
from fleetprof.common.process_key import own_key
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import TRACED_KINDS
from fleetprof.model.listing import ProcessListing, no_match, sample_of
from fleetprof.model.mistakes import invalid
from fleetprof.model.nodes import Diagnosis, PlannedTarget
from fleetprof.model.probe import Check
from fleetprof.model.records import Page
from fleetprof.model.requests import BatchRequest, ProfileRequest, Selector, Submission, Target

Asked = TypeVar("Asked", bound=Submission)

# For a command that is profiled without -d.
_COMMAND_SECONDS = 600.0
_EVERY_PROCESS = Selector(nodes=["*"])


class DirectClient:
    def __init__(self, probes: Probes, *, keeps: bool) -> None:
        """If it `keeps` its result, it takes one capture, and then hangs up."""
        self._probes, self._keeps = probes, keeps
        self._is_remote = any(each.route.needs_bundle for each in probes.by_node.values())

    def max_duration(self) -> float:
        return _COMMAND_SECONDS

    def start(self, kind: str, options: Json, *, is_batch: bool) -> RunningJob:
        request: Submission
        if is_batch:
            request = self._checked(BatchRequest, batch_body(kind, options))
            plan = self._plan(request)
        else:
            request = self._checked(ProfileRequest, request_body(kind, options))
            plan = DirectPlan([self._locate(request)])
            self._check_rights(plan.members)
        return RunningJob(self._probes, request, plan, keeps=self._keeps)

    def dry_run_json(self, kind: str, options: Json) -> Json:
        plan = self._plan(request := self._checked(BatchRequest, batch_body(kind, options)))
        if request.targets:
            listed = {
                (each.node_id, each.pid): each for each in self._probes.collect(_EVERY_PROCESS).processes
            }
            for member in plan.members:
                if process := listed.get((member.node_id, member.pid or 0)):
                    member.command, member.labels = process.command, process.labels
        problems = [*filter(None, [plan.error]), *plan.missing_nodes.values()]
        warnings = [*(each.as_notice() for each in problems), *plan.warnings]
        return Page[PlannedTarget](items=plan.members, warnings=warnings).model_dump(mode="json")

    def list_processes(self, params: Json, limit: int | None) -> Json:
        labels, nodes = mapping(params["label"], "--label"), params["node_id"] or []
        selector = Selector.model_construct(match=params["match"], labels=labels, nodes=nodes)
        listing = self._probes.collect(selector, measure_cpu=True)
        if problem := _why_none_answered(listing):
            raise ProfilingFailed(**vars(problem))
        # Without a service, this command is the only process of ours, and nobody looks for it.
        found = [each for each in listing.search(selector, params["user"]) if each.process_key != _own_key()]
        page = as_page([each.model_dump(mode="json") for each in found], params, limit)
        return page | {"warnings": [vars(each) for each in listing.warnings]}

    def diagnose(self, node_id: str | None, pid: int | None) -> Json:
        node_id = self._node(node_id)
        try:
            python = self._probes.greeting(node_id).python
            checks = [Check(name="probe", status="ok", detail=f"It runs in {python}.")]
            reply = self._probes.by_node[node_id].ask("diagnose", pid=pid or 0)
            checks += replies.parse(list[Check], reply, node_id)
        except FleetprofError as error:
            checks = [Check(name="probe", status="failed", **vars(error.problem))]
        ok = all(check.status != "failed" for check in checks)
        return Diagnosis(node_id=node_id, pid=pid, ok=ok, checks=checks).model_dump(mode="json")

    def _checked(self, model: type[Asked], body: Json) -> Asked:
        try:
            request = model.model_validate({name: value for name, value in body.items() if value is not None})
        except ValidationError as error:
            raise invalid_request(invalid(error.errors()).detail, "--help describes each flag.") from None
        if request.looks_back or request.before:
            raise RequestRefused(
                ErrorCode.NOT_RECORDED,
                "Only a service's recorders know the past.",
                "Run `fleetprof up --allow-recording`, and add one with `fleetprof recorders add`.",
            )
        if request.kind in TRACED_KINDS and self._is_remote:
            raise ProfilingFailed(
                ErrorCode.MEMRAY_UNAVAILABLE,
                "A memory profile needs memray and gdb beside the target, and they can't be sent there.",
                "`fleetprof heap` shows what holds the memory now. Or install and run fleetprof there.",
            )
        return request

    def _node(self, node_id: str | None) -> str:
        known = self._probes.by_node
        names = shorten(", ".join(known), 200)
        if node_id is None and len(known) > 1:
            raise invalid_request(
                f"Several nodes are reached: {names}.", "Name one with --node, or reach only one."
            )
        if node_id is not None and node_id not in known:
            detail = f"{shorten(node_id, 100)!r} is not among the nodes that are reached: {names}."
            remedy = "With no service, another host needs --ssh, --pod, --docker or --slurm."
            raise RequestRefused(ErrorCode.UNKNOWN_NODE, detail, remedy)
        return node_id or next(iter(known))

    def _locate(self, target: Target) -> PlannedTarget:
        node_id = self._node(target.node_id or target.ip)
        return PlannedTarget(node_id=node_id, pid=target.pid, process_key=target.process_key)

    def _check_rights(self, members: list[PlannedTarget]) -> None:
        """Where a pid may need a side container, that has to be known before the capture."""
        if any(each.route.side_container for each in self._probes.by_node.values()):
            self._probes.collect(_EVERY_PROCESS, [member.pid or 0 for member in members])

    def _plan(self, request: BatchRequest) -> DirectPlan:
        plan = DirectPlan()
        if request.selector:
            listing = self._probes.collect(request.selector)
            plan.members = [
                PlannedTarget(**dict(each)) for each in listing.select(request.selector, _own_key())
            ]
            plan.warnings, plan.missing_nodes = listing.notes, listing.missing_nodes
            if not plan.members:
                plan.error = _why_none_answered(listing) or _no_match(request.selector, listing)
        else:
            plan.members = list(
                {(t.node_id, t.pid, t.process_key): self._try(t) for t in request.targets or []}.values()
            )
            self._check_rights(plan.members)
            # So that all are sampled at the same time.
            for node_id in self._probes.by_node:
                with suppress(FleetprofError):
                    self._probes.greeting(node_id)
        if request.sample and request.sample < len(plan.members):
            plan.members, sampled = sample_of(plan.members, request.sample)
            plan.warnings.append(sampled)
        return plan

    def _try(self, target: Target) -> PlannedTarget:
        try:
            return self._locate(target)
        except FleetprofError as error:
            return PlannedTarget(
                node_id=target.node_id or target.ip or "", pid=target.pid, error=error.problem
            )


def _own_key() -> str:
    """Empty where there is no /proc."""
    try:
        return str(own_key())
    except OSError:
        return ""


def _why_none_answered(listing: ProcessListing) -> Problem | None:
    if len(listing.missing_nodes) < len(listing.nodes):
        return None
    first, *others = listing.missing_nodes.values()
    return (
        replace(first, detail=f"None of {len(others) + 1} nodes answered. {first.detail}")
        if others
        else first
    )


def _no_match(selector: Selector, listing: ProcessListing) -> Problem:
    problem = no_match(selector, listing)
    if selector == _EVERY_PROCESS:
        problem.detail = f"No Python process can be read on {shorten(', '.join(listing.nodes), 200)}."
    problem.remedy = "`fleetprof ps`, with the same flags, lists what can be seen."
    causes: list[Problem | Notice] = [*listing.missing_nodes.values(), *listing.notes]
    problem.detail += "".join(f" {each.detail}" for each in causes[:3])
    return problem
