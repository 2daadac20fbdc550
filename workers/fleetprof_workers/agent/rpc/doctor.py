"""`fleetprof doctor`: runs the checks that come before a capture, without pausing the target."""

from collections.abc import Iterator

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_protos.v1.reporter_pb2 import Check
from fleetprof_workers.agent.capture.context import NodeResources
from fleetprof_workers.agent.kinds.memory import builds, safety
from fleetprof_workers.agent.linux.users import user_name
from fleetprof_workers.agent.preflight import checks, policy
from fleetprof_workers.agent.preflight.permissions import Rights, check_permission
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.base import Sampler
from fleetprof_workers.agent.samplers.selection import Samplers


async def diagnose(node: NodeResources, sampler: Samplers, pid: int) -> list[Check]:
    found = [
        _py_spy(node, sampler),
        _rights(),
        _ok("kinds", "Allowed: " + ", ".join(node.settings.kinds) + "."),
    ]
    if "memory" in node.settings.kinds:
        found += _memory_tools(node)
    if not pid:
        return found
    step = "process"
    try:
        target = checks.identify(pid)
        step = "policy"
        policy.check_target(node.settings, target)
        found.append(_ok("process", f"Pid {pid} runs `{target.command}` as {user_name(target.uid)}."))
        found.append(_ok(step, "The operator's limits allow it."))
        step = "permission"
        check_permission(target)
        found.append(_ok(step, "The kernel lets the agent read it."))
        step = "python"
        probe = await sampler.probe(target)
        found.append(
            _ok(
                step,
                f"The {probe.sampler} sampler reads Python {target.python_build} there; "
                f"threads: {probe.threads}.",
            )
        )
        found += _pausing(target)
        found += [Check(status="warning", **caveat._asdict()) for caveat in probe.caveats]
        if "memory" in node.settings.kinds:
            found.append(await _memory(node, sampler, target))
    except FleetprofError as error:
        found.append(_failed(step, error))
    return found


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def _failed(name: str, error: FleetprofError) -> Check:
    return Check(name=name, status="failed", code=error.code, detail=error.detail, remedy=error.remedy)


def _py_spy(node: NodeResources, sampler: Samplers) -> Check:
    try:
        return _ok("py-spy", f"Found at {sampler.pyspy.locate()}.")
    except FleetprofError as error:
        check = _failed("py-spy", error)
        if node.settings.sampler == "builtin":
            check.status = "warning"
            check.detail += (
                " Native frames need it, and so does a Python that the builtin sampler can't read."
            )
        return check


def _memory_tools(node: NodeResources) -> Iterator[Check]:
    try:
        yield _ok("gdb", f"Found at {safety.find_gdb(node.settings)}.")
    except FleetprofError as error:
        yield _failed("gdb", error)
    try:
        pythons = ", ".join(builds.available_pythons(node.settings))
        yield _ok("memray", f"{builds.own_version()}, for Python {pythons}. `{builds.PREPARE}` adds others.")
    except FleetprofError as error:
        yield _failed("memray", error)


async def _memory(node: NodeResources, sampler: Sampler, target: TargetProcess) -> Check:
    try:
        whose = "the agent's" if await safety.check_target(node, sampler, target) else "its own"
    except FleetprofError as error:
        detail = f"Memory profiles would fail. {error.detail}"
        return Check(name="memory", status="warning", code=error.code, detail=detail, remedy=error.remedy)
    return _ok("memory", f"A memory profile would use {whose} memray.")


def _rights() -> Check:
    rights = Rights.current()
    me = user_name(rights.uid)
    if rights.yama_scope >= 3 or (rights.yama_scope == 2 and not rights.may_trace_any):
        detail = f"Yama's ptrace_scope is {rights.yama_scope}, so this agent can attach to nothing."
        remedy = "Lower kernel.yama.ptrace_scope or, at 2, run the agent as root."
        return _failed("rights", FleetprofError(ErrorCode.PERMISSION_DENIED, detail, remedy))
    if rights.may_trace_any:
        return _ok(
            "rights", f"The agent runs as {me} with CAP_SYS_PTRACE, so it can read any user's processes."
        )
    detail = f"The agent lacks CAP_SYS_PTRACE, so it can read only processes of {me}"
    remedy = "Run it as root to read the others."
    if rights.yama_scope:
        detail += ", and under Yama only those that opted in"
        remedy = "Start programs with `fleetprof exec -- COMMAND`, or run the agent as root."
    return Check(name="rights", status="warning", detail=detail + ".", remedy=remedy)


def _pausing(target: TargetProcess) -> Iterator[Check]:
    if reason := target.reason_not_to_pause():
        yield Check(
            name="pausing",
            status="warning",
            detail=f"It {reason}, so `native` and sampling pausing won't work. The defaults will.",
            remedy="Resume it, or wait until the tracer has detached.",
        )
