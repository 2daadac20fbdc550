"""Rewrites a suggested command whose result or process will be gone when the user runs it."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.common.text import printable
from fleetprof.model.next_step import NextStep


class Rerun(NamedTuple):
    """How to take a capture again."""

    kind: str
    targets: Sequence[str]
    options: Sequence[str] = ()
    # The target was a command that we started, so its pids won't last.
    is_command: bool = False

    def command(self, step: NextStep, *, is_stored: bool) -> str:
        flags = list(map(printable, step.flags))
        if step.action == "show" and not is_stored:
            return shlex.join(["fleetprof", self.kind, *self.options, *flags, *self.targets])
        if step.action == "capture" and self.is_command:
            return shlex.join(["fleetprof", step.kind, *flags, *self.targets])
        return step.command
