"""Turns a reader's dump into threads of the profile model, and its failures into errors."""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.model import Dump, LockWait, Resource, StackFrame, Thread
from fleetprof.profile.stack_table import StackTable
from fleetprof_workers.agent.cpython.tasks.snapshot import AwaitedResource
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.base import Unsupported
from fleetprof_workers.agent.samplers.builtin.pool import ReaderLost
from fleetprof_workers.agent.samplers.builtin.reader.messages import Dumped, ReaderFailure

NAME = "builtin"
UNREADABLE = StackFrame("<unreadable stack>", "", 0)


def threads_of(dumped: Dumped, table: StackTable) -> list[Thread]:
    threads = []
    for one in dumped["threads"]:
        frames = [UNREADABLE] if one["frames"] is None else map(StackFrame._make, one["frames"])
        dump = Dump(
            stack=table.stack(frames),
            active=one["state"] == "R",
            owns_gil=one["owns_gil"],
            state=one["state"],
            wait_channel=one["wait_channel"],
            activity=one["activity"],
            locals=one["locals"] if any(one["locals"] or ()) else None,
            fingerprint=one["fingerprint"],
        )
        threads.append(Thread(thread_id=one["thread_id"], name=one["name"], dump=dump))
        if lock := one.get("lock"):
            threads[-1].lock = LockWait(holder=lock["owner"], owner_was_read=lock["has_owner"])
    return threads


def resources_of(awaited: list[AwaitedResource]) -> list[Resource]:
    """Of two readings of one resource, the later is kept."""
    return list(map(Resource.model_validate, {each["address"]: each for each in awaited}.values()))


def error_of(failure: ReaderFailure, target: TargetProcess) -> Exception:
    if not target.is_alive():
        return checks.exited(target)
    if failure["failure"] == "refused":
        return explain_refusal(target, Rights.current())
    return Unsupported(f"it {failure['detail']}")


def lost(target: TargetProcess, error: ReaderLost) -> FleetprofError:
    return FleetprofError(
        ErrorCode.PROFILER_FAILED,
        f"The process that was reading pid {target.pid} {error}.",
        "Try again. If it keeps failing, look in the agent's log, or start the agent with --sampler py-spy.",
    )
