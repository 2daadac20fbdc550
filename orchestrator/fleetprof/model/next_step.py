"""What is worth doing after a finding."""

import shlex
from typing import Literal

from pydantic import BaseModel

from fleetprof.common.text import printable
from fleetprof.model.kinds import TRACED_KINDS

# Any unique prefix names a record. If this one is ever shared, the error lists the whole ids.
_ID_LENGTH = 8
Option = bool | int | float | str | list[str]
# For a capture without a service: by node, the command line's options that lead there, such as `ssh`.
Reach = dict[str, dict[str, Option]]
# A probe that one of these has sent has neither memray nor py-spy.
_REMOTE_OPTIONS = {"ssh", "pod", "docker", "slurm"}


class NextStep(BaseModel):
    """A new `capture`, another view of this result (`show`, `open`), or a node's processes (`ps`)."""

    action: Literal["capture", "show", "open", "ps"]
    kind: str = ""
    node_id: str = ""
    pid: int | None = None
    # The profiling_id or batch_id to show or open.
    source_id: str = ""
    # By their names in the API. Durations are in seconds.
    options: dict[str, Option] = {}

    def via(self, reach: Reach) -> "NextStep | None":
        """The same step without a service, or None if it can't be taken that way."""
        if not (way := reach.get(self.node_id)):
            return self
        if way.keys() & _REMOTE_OPTIONS and self.kind in TRACED_KINDS:
            return None
        return self.model_copy(update={"node_id": "", "options": way | self.options})

    @property
    def flags(self) -> list[str]:
        """The options, as the command line takes them."""
        words = []
        for name, value in self.options.items():
            flag = "--" + name.replace("_", "-")
            for each in value if isinstance(value, list) else [value]:
                words += [flag] if each is True else [flag, str(each)]
        return words

    @property
    def command(self) -> str:
        """Names from a target are quoted, so it is safe to paste."""
        words = [self.kind if self.action == "capture" else self.action]
        if self.action in ("show", "open"):
            words.append(self.source_id[:_ID_LENGTH] or "ID")
        if self.pid is not None:
            words += ["--pid", str(self.pid)]
        if self.node_id:
            words += ["--node", self.node_id]
        return shlex.join(["fleetprof", *map(printable, [*words, *self.flags])])
