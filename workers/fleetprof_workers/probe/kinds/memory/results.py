"""Runs the reader program on the capture file, and validates its output. Both are untrusted."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack, ExitStack
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.samples import SampleRun, StackFrame, add_up
from fleetprof.profile.stack_table import StackTable
from fleetprof.profile.tables.growth import POOLS
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.memory.capture_file import CaptureFile
from fleetprof_workers.probe.linux import memory_files, procfs
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import python_program

log = logging.getLogger(__name__)

RAW_CAPTURE = "memray"
_PAGES = {"memray-flamegraph": "FLAMEGRAPH_FD", "memray-table": "TABLE_FD"}
_MAX_OUTPUT_BYTES = 128 * 2**20
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class ReaderOutput(BaseModel):
    frames: list[StackFrame]
    # Each is the indexes of its frames (outermost first), the number of allocations, and their total bytes.
    stacks: list[tuple[list[NonNegativeInt], _Count, _Count]]
    # The number and the bytes of Python's new arenas. Only with `leaks` are they left out of `stacks`.
    pools: tuple[_Count, _Count] = (0, 0)
    native: bool
    # The HTML pages that couldn't be rendered.
    missing: list[str]

    @model_validator(mode="after")
    def _indexes_exist(self) -> Self:
        if any(max(indexes, default=-1) >= len(self.frames) for indexes, _, _ in self.stacks):
            raise ValueError("a stack names a frame that doesn't exist")
        return self

    def runs(self, table: StackTable) -> list[SampleRun]:
        ours = [table.frame(frame) for frame in self.frames]
        runs = [
            SampleRun(table.stack_of_indexes(tuple(ours[index] for index in indexes)), count, size)
            for indexes, count, size in self.stacks
        ]
        if any(self.pools):
            runs.append(SampleRun(table.stack_of_indexes((table.frame(POOLS),)), *self.pools))
        return add_up(runs)


class TargetAccess(NamedTuple):
    """The target's user, groups and file system. Taken before tracing, because the target may exit."""

    identity: dict[str, object]
    fds: dict[str, int]


def open_access(target: TargetProcess, stack: AsyncExitStack) -> TargetAccess:
    """`stack` closes the descriptors."""
    status = procfs.status(target.pid)
    if "Gid" not in status:
        raise ProcessLookupError
    fds = {}
    for name, path, flags in (("ROOT_FD", "root", os.O_PATH), ("MOUNTS_FD", "ns/mnt", os.O_RDONLY)):
        fds[name] = os.open(f"/proc/{target.pid}/{path}", flags)
        stack.callback(os.close, fds[name])
    groups = [int(group) for group in status.get("Groups", "").split()]
    return TargetAccess({"uid": target.uid, "gid": int(status["Gid"].split()[1]), "groups": groups}, fds)


async def run_reader(capture: Capture, file: CaptureFile, access: TargetAccess) -> ReaderOutput:
    """Also adds memray's own formats to `capture.attachments`."""
    options, timeout = capture.options, capture.node.settings.read_timeout
    request: dict[str, object] = {
        **access.identity,
        "leaks": options.leaks,
        "native": options.native,
        "max_output_bytes": _MAX_OUTPUT_BYTES,
        "cpu_seconds": int(timeout) + 1,
    }
    with ExitStack() as stack:
        pages = {variable: memory_files.create("fleetprof-page") for variable in _PAGES.values()}
        for fd in pages.values():
            stack.callback(os.close, fd)
        give = {"CAPTURE_FD": file.fd, **access.fds, **pages}
        spec = python_program(f"{__package__}.reader", request, timeout, kill_after=0, **give)
        async with capture.node.runner.running(spec) as child:
            await child.done.wait()
            output = child.output()
        if child.timed_out:
            raise FleetprofError(
                ErrorCode.PROFILER_FAILED,
                f"Reading the capture, of {format_bytes(file.size)}, took longer than {timeout:g} s.",
                "Ask for a shorter duration, or raise the agent's --read-timeout.",
            )
        try:
            parsed = await asyncio.to_thread(ReaderOutput.model_validate_json, output)
        except ValidationError as error:
            reason = child.last_line or f"its reader ended with status {child.status}"
            raise FleetprofError(
                ErrorCode.PROFILER_FAILED,
                f"The capture of pid {capture.target.pid} can't be read: {reason}",
                "Try again, with a shorter duration if the target allocates a great deal.",
            ) from error
        if parsed.missing:
            log.warning("memray couldn't render its pages: %s", child.text[-2000:])
        for name, variable in _PAGES.items():
            if variable in parsed.missing:
                capture.warn(WarningCode.ATTACHMENT_DROPPED, f"memray couldn't render the format `{name}`.")
            else:
                capture.attachments[name] = _content(pages[variable], _MAX_OUTPUT_BYTES)

    # The file can exceed its limit, because the target keeps writing until it has stopped tracing.
    if file.size <= min(2 * file.limit_bytes + 2**24, capture.max_unpacked_bytes):
        capture.attachments[RAW_CAPTURE] = await asyncio.to_thread(_content, file.fd, file.size)
    else:
        detail = f"The format `{RAW_CAPTURE}` was left out: it is {format_bytes(file.size)}."
        capture.warn(WarningCode.ATTACHMENT_DROPPED, detail)
    if options.native and not parsed.native:
        capture.warn(
            WarningCode.NATIVE_UNAVAILABLE,
            f"Pid {capture.target.pid} has no native frames, because the agent can't enter its file system "
            "to read its libraries. That takes CAP_SYS_ADMIN and CAP_SYS_CHROOT.",
        )
    return parsed


def _content(fd: int, limit: int) -> bytes:
    return os.pread(fd, min(os.fstat(fd).st_size, limit), 0)
