"""The commands that findings suggest. Names from a target are quoted, so a command is safe to paste."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.common.text import printable
from fleetprof.profile.model import Process

# Any unique prefix names a record. If this one is ever shared, the error lists the whole ids.
_ID_LENGTH = 8


class NextCommands(NamedTuple):
    # The profiling_id or batch_id, if the profile is stored.
    source_id: str = ""
    # The packages that the user has named as the application's.
    app: Sequence[str] = ()

    def capture(self, kind: str, process: Process, *flags: str) -> str:
        """A new capture of one process."""
        node = ["--node", process.node_id] if process.node_id else []
        return _command(kind, "--pid", str(process.pid), *node, *flags, *self._app_flags)

    def neighbours(self, process: Process) -> str:
        """The list of the processes on its node."""
        return _command("ps", *(["--node", process.node_id] if process.node_id else []))

    def show(self, *flags: str) -> str:
        """Another view of this result."""
        return _command("show", self._id, *flags, *self._app_flags)

    def open(self) -> str:
        """This result in the browser."""
        return _command("open", self._id)

    @property
    def _app_flags(self) -> list[str]:
        return [word for package in self.app for word in ("--app", package)]

    @property
    def _id(self) -> str:
        return self.source_id[:_ID_LENGTH] or "ID"


def _command(*words: str) -> str:
    return shlex.join(["fleetprof", *map(printable, words)])
