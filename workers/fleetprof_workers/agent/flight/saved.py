"""The flight recorder's state as it is on disk: a `Header`, and then one `SavedHistory` on each line.

A field may be added with a default. Any other change needs a new `FORMAT`. That includes a change to the
reader's `SampleReport` and `Dumped`, which the chunks and the probe hold.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, Self, cast

from pydantic import BaseModel

from fleetprof.common.process_key import boot_id
from fleetprof.model.recorders import Assignment, Assignments, ReportedExit
from fleetprof.profile.process_exit import Exit
from fleetprof_workers.agent.flight.exit_watch import OomCounts
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.ring import Chunk, Ring
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped

FORMAT = 1
# Not its arguments, which can hold secrets.
_TARGET_FIELDS = ("python", "labels", "parent_pid", "forked", "readable_name", "build_suffix")


class Header(BaseModel):
    boot_id: str
    # The wall clock less the monotonic one, which starts again at a reboot.
    clock_offset: float
    # A digest of the operator's limits on targets.
    policy: str
    assigned: Assignments
    pending: list[ReportedExit]
    node_id: str = ""
    # A digest of the URL at which the service last was.
    address: str = ""

    @classmethod
    def of(cls, settings: AgentSettings, assigned: Assignments, pending: Sequence[ReportedExit]) -> Self:
        return cls(
            boot_id=boot_id(),
            clock_offset=time.time() - time.monotonic(),
            policy=digest([settings.allow_user, settings.allow_command, settings.deny_command]),
            assigned=assigned.model_copy(update={"stored_exits": []}),
            pending=list(pending),
            node_id=settings.node_id,
            address=digest(settings.url.rstrip("/")),
        )


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class SavedHistory(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    process_key: str
    pid: int
    start_ticks: int
    uid: int
    command_line: str
    target: dict[str, Any]
    recorders: list[str]
    probe: dict[str, Any]
    chunks: list[Chunk]
    oom_counts: OomCounts
    rss_bytes: int
    exit: Exit | None
    ended_at: float | None
    held_until: float | None

    @classmethod
    def of(cls, history: History) -> Self:
        """It shares the chunks' bytes, and nothing that changes."""
        target = history.target
        return cls(
            process_key=history.process_key,
            pid=target.pid,
            start_ticks=target.start_ticks,
            uid=target.uid,
            command_line=target.command_line,
            target={name: getattr(target, name) for name in _TARGET_FIELDS},
            recorders=[recorder.name for recorder in history.recorders],
            probe=dict(history.probe or {}),
            chunks=history.ring.chunks,
            oom_counts=history.oom_counts,
            rss_bytes=history.rss_bytes,
            exit=history.exit,
            ended_at=history.ended_at,
            held_until=history.held_until or None,
        )

    def restored(self, recorders: Sequence[Assignment], shift: float | None) -> History:
        """After a reboot, `shift` is what moves its times to the new monotonic clock."""
        given = {name: self.target[name] for name in _TARGET_FIELDS if name in self.target}
        target = TargetProcess(self.pid, self.start_ticks, self.uid, [], None, **given)
        target.command_line = self.command_line
        by = shift or 0.0
        return History(
            target,
            self.process_key,
            [recorder for recorder in recorders if recorder.name in self.recorders],
            Ring([chunk.shifted(by) for chunk in self.chunks]),
            probe=cast(Dumped, self.probe),
            oom_counts=self.oom_counts if shift is None else {},
            rss_bytes=self.rss_bytes,
            exit=self.exit,
            ended_at=None if self.ended_at is None else self.ended_at + by,
            held_until=0.0 if self.held_until is None else self.held_until + by,
        )
