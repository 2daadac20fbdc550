"""Having the capture file read by a child. What the child gives back is as untrusted as the file."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes, printable, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.model import Frame, Run, StackTable, add_up
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.kinds.memory.capture_file import CaptureFile
from fleetprof_workers.agent.kinds.memory.subprograms import program
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.process.target import Target

log = logging.getLogger(__name__)

RAW_CAPTURE = "memray"
_PAGES = {"memray-flamegraph": "FLAMEGRAPH_FD", "memray-table": "TABLE_FD"}
_MAX_OUTPUT_BYTES = 128 * 2**20
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class Reading(BaseModel):
    frames: list[Frame]
    # The indexes of the frames, outermost first; how many allocations; their bytes.
    stacks: list[tuple[list[NonNegativeInt], _Count, _Count]]
    peak_bytes: _Count
    native: bool
    # Pages that couldn't be made.
    missing: list[str]

    @model_validator(mode="after")
    def _indexes_exist(self) -> Self:
        if any(max(indexes, default=-1) >= len(self.frames) for indexes, _, _ in self.stacks):
            raise ValueError("a stack names a frame that doesn't exist")
        return self

    def runs(self, table: StackTable) -> list[Run]:
        ours = [table.frame(frame) for frame in self.frames]
        return add_up(
            Run(table.stack_of_indexes(tuple(ours[index] for index in indexes)), count, size)
            for indexes, count, size in self.stacks
        )


class Standing(NamedTuple):
    """Who the target is and which files it sees, taken early so as to outlive it."""

    identity: dict[str, object]
    fds: dict[str, int]


@contextmanager
def standing_of(target: Target) -> Iterator[Standing]:
    status = procfs.status(target.pid)
    if "Gid" not in status:
        raise ProcessLookupError
    with ExitStack() as stack:
        fds = {}
        for name, path, flags in (("ROOT_FD", "root", os.O_PATH), ("MOUNTS_FD", "ns/mnt", os.O_RDONLY)):
            fds[name] = os.open(f"/proc/{target.pid}/{path}", flags)
            stack.callback(os.close, fds[name])
        identity: dict[str, object] = {
            "uid": target.uid,
            "gid": int(status["Gid"].split()[1]),
            "groups": [int(group) for group in status.get("Groups", "").split()],
        }
        yield Standing(identity, fds)


async def read(capture: Capture, file: CaptureFile, standing: Standing) -> Reading:
    """Fills in the capture's attachments too."""
    options, timeout = capture.options, capture.node.settings.read_timeout
    orders: dict[str, object] = {
        **standing.identity,
        "leaks": options.leaks,
        "native": options.native,
        "max_output_bytes": _MAX_OUTPUT_BYTES,
        "cpu_seconds": int(timeout) + 1,
    }
    with ExitStack() as stack:
        pages = {variable: os.memfd_create("fleetprof-page") for variable in _PAGES.values()}
        for fd in pages.values():
            stack.callback(os.close, fd)
        give = {"CAPTURE_FD": file.fd, **standing.fds, **pages}
        spec = program("reader", orders, timeout=timeout, kill_after=0, give=give)
        async with capture.node.runner.running(spec) as run:
            await run.done.wait()
            output = run.output()
        if run.timed_out:
            raise FleetprofError(
                ErrorCode.PROFILER_FAILED,
                f"Reading the capture, of {format_bytes(file.size)}, took longer than {timeout:g} s.",
                "Ask for a shorter duration, or raise the agent's --read-timeout.",
            )
        try:
            reading = await asyncio.to_thread(Reading.model_validate_json, output)
        except ValidationError as error:
            said = run.text.strip().splitlines()[-1:] or [f"its reader ended with status {run.status}"]
            raise FleetprofError(
                ErrorCode.PROFILER_FAILED,
                f"The capture of pid {capture.target.pid} can't be read: {printable(shorten(said[0], 300))}",
                "Try again, with a shorter duration if the target allocates a great deal.",
            ) from error
        if reading.missing:
            log.warning("memray couldn't make its pages: %s", run.text[-2000:])
        for name, variable in _PAGES.items():
            if variable in reading.missing:
                capture.warn(WarningCode.ATTACHMENT_DROPPED, f"memray couldn't make the format `{name}`.")
            else:
                capture.attachments[name] = _content(pages[variable], _MAX_OUTPUT_BYTES)

    # It overshoots the limit by what the target writes while it is being told to stop.
    if file.size <= min(2 * file.limit_bytes + 2**24, capture.max_unpacked_bytes):
        capture.attachments[RAW_CAPTURE] = await asyncio.to_thread(_content, file.fd, file.size)
    else:
        size = format_bytes(file.size)
        capture.warn(
            WarningCode.ATTACHMENT_DROPPED, f"The format `{RAW_CAPTURE}` was left out: it is {size}."
        )
    if options.native and not reading.native:
        capture.warn(
            WarningCode.NATIVE_UNAVAILABLE,
            f"Pid {capture.target.pid} has no native frames, because the agent can't enter its file system "
            "to read its libraries. That takes CAP_SYS_ADMIN and CAP_SYS_CHROOT.",
        )
    return reading


def _content(fd: int, limit: int) -> bytes:
    return os.pread(fd, min(os.fstat(fd).st_size, limit), 0)
