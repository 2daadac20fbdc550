"""What `fleetprof doctor` checks for memory profiles."""

from collections.abc import Iterator

from fleetprof.common.errors import FleetprofError
from fleetprof.model.probe import Check
from fleetprof_workers.probe.capture.context import NodeResources
from fleetprof_workers.probe.kinds.memory import builds, safety
from fleetprof_workers.probe.preflight.diagnoses import failed, passed
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.wording import profiler


def check_tools(node: NodeResources) -> Iterator[Check]:
    try:
        yield passed("gdb", f"Found at {safety.find_gdb(node.settings)}.")
    except FleetprofError as error:
        yield failed("gdb", error)
    try:
        pythons = ", ".join(builds.available_pythons(node.settings))
        yield passed(
            "memray", f"{builds.own_version()}, for Python {pythons}. `{builds.PREPARE}` adds others."
        )
    except FleetprofError as error:
        yield failed("memray", error)


async def check_target(node: NodeResources, sampler: Sampler, target: TargetProcess) -> Check:
    try:
        whose = f"{profiler()}'s" if await safety.check_target(node, sampler, target) else "its own"
    except FleetprofError as error:
        detail = f"Memory profiles would fail. {error.detail}"
        return Check(name="memory", status="warning", code=error.code, detail=detail, remedy=error.remedy)
    return passed("memory", f"A memory profile would use {whose} memray.")
