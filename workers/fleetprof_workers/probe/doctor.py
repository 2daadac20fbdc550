"""`fleetprof doctor`: runs the checks that come before a capture, without pausing the target."""

from collections.abc import Iterator

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.probe import Check
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.capture.context import NodeResources
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.perf_events import StackEvent
from fleetprof_workers.probe.linux.users import user_name
from fleetprof_workers.probe.preflight import checks, policy
from fleetprof_workers.probe.preflight.diagnoses import failed, passed
from fleetprof_workers.probe.preflight.permissions import Rights, as_root, check_permission
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.native_frames import PERF_REMEDY
from fleetprof_workers.probe.samplers.selection import Samplers
from fleetprof_workers.probe.wording import profiler, the_profiler, worded


async def diagnose(node: NodeResources, sampler: Samplers, pid: int) -> list[Check]:
    found = [
        _py_spy(node, sampler),
        _rights(),
        passed("kinds", "Allowed: " + ", ".join(node.settings.kinds) + "."),
    ]
    if "memory" in node.settings.kinds:
        # Only an installed fleetprof has these modules.
        from fleetprof_workers.probe.kinds.memory import doctor as memory

        found += memory.check_tools(node)
    if not pid:
        return found
    step = "process"
    try:
        target = checks.identify(pid)
        step = "policy"
        policy.check_target(node.settings, target)
        found.append(passed("process", f"Pid {pid} runs `{target.command}` as {user_name(target.uid)}."))
        found.append(passed(step, "The operator's limits allow it."))
        step = "permission"
        check_permission(target)
        found.append(passed(step, f"The kernel lets {profiler()} read it."))
        step = "python"
        probe = await sampler.probe(target)
        found.append(
            passed(
                step,
                f"The {probe.sampler} sampler reads Python {target.python_build} there; "
                f"threads: {probe.threads}.",
            )
        )
        found += _pausing(target)
        found += _perf_events(target)
        found += [Check(status="warning", **caveat._asdict()) for caveat in probe.caveats]
        if "memory" in node.settings.kinds:
            found.append(await memory.check_target(node, sampler, target))
    except FleetprofError as error:
        found.append(failed(step, error))
    return found


def _py_spy(node: NodeResources, sampler: Samplers) -> Check:
    try:
        return passed("py-spy", f"Found at {sampler.pyspy.locate()}.")
    except FleetprofError as error:
        check = failed("py-spy", error)
        if node.settings.sampler == "builtin":
            check.status = "warning"
            check.detail += " Only a Python that the builtin sampler can't read needs it."
        return check


def _rights() -> Check:
    rights = Rights.current()
    me = user_name(rights.uid)
    if rights.yama_scope >= 3 or (rights.yama_scope == 2 and not rights.may_trace_any):
        detail = f"Yama's ptrace_scope is {rights.yama_scope}, so {profiler()} can attach to nothing."
        remedy = f"Lower kernel.yama.ptrace_scope or, at 2, {as_root()}."
        return failed("rights", FleetprofError(ErrorCode.PERMISSION_DENIED, detail, remedy))
    if rights.may_trace_any:
        return passed(
            "rights",
            f"{the_profiler()} runs as {me} with CAP_SYS_PTRACE, so it can read any user's processes.",
        )
    detail = f"{the_profiler()} lacks CAP_SYS_PTRACE, so it can read only processes of {me}"
    remedy = worded("Run it as root to read the others.", "Give --sudo to read the others.")
    if rights.yama_scope:
        detail += ", and under Yama only those that opted in"
        remedy = f"Start programs with `fleetprof exec -- COMMAND`, or {as_root()}."
    return Check(name="rights", status="warning", detail=detail + ".", remedy=remedy)


def _pausing(target: TargetProcess) -> Iterator[Check]:
    if reason := target.reason_not_to_pause():
        yield Check(
            name="pausing",
            status="warning",
            detail=f"It {reason}, so sampling pausing won't work. The defaults will.",
            remedy="Resume it, or wait until the tracer has detached.",
        )


def _perf_events(target: TargetProcess) -> Iterator[Check]:
    try:
        if arch.IS_KNOWN:
            StackEvent(procfs.live_thread(target.pid)).close()
    except (OSError, MemoryError) as error:
        detail = f"Perf events are refused ({error}), so `native` has to stop running threads briefly."
        yield Check(name="native", status="warning", detail=detail, remedy=PERF_REMEDY)
