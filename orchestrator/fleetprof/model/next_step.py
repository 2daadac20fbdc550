"""What is worth doing after a finding."""

import shlex
from typing import Literal

from pydantic import BaseModel

from fleetprof.common.text import printable

# Any unique prefix names a record. If this one is ever shared, the error lists the whole ids.
_ID_LENGTH = 8
Option = bool | int | float | str | list[str]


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
