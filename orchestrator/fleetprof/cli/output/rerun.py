"""Rewrites a suggested command whose result or process will be gone when the user runs it."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.model.kinds import KINDS


class Rerun(NamedTuple):
    """How to take a capture again."""

    kind: str
    targets: Sequence[str]
    options: Sequence[str] = ()
    # The target was a command that we started, so its pids won't last.
    is_command: bool = False

    def adapt(self, command: str, *, is_stored: bool) -> str:
        _, action, *rest = shlex.split(command) or ["", ""]
        if action == "show" and not is_stored:
            return shlex.join(["fleetprof", self.kind, *self.options, *rest[1:], *self.targets])
        if action in KINDS and self.is_command:
            while rest[:1] in (["--pid"], ["--node"]):
                rest = rest[2:]
            return shlex.join(["fleetprof", action, *rest, *self.targets])
        if action == "ps" and not is_stored:
            # It needs a running service.
            return "top"
        return command
