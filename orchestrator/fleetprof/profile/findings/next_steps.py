"""Makes the next steps that findings suggest."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.model.next_step import NextStep, Option
from fleetprof.profile.model import Process


class NextSteps(NamedTuple):
    # The profiling_id or batch_id, if the profile is stored.
    source_id: str = ""
    # The packages that the user has named as the application's.
    app: Sequence[str] = ()

    def capture(self, kind: str, process: Process, **options: Option) -> NextStep:
        given = self._given(options)
        return NextStep(action="capture", kind=kind, node_id=process.node_id, pid=process.pid, options=given)

    def show(self, **options: Option) -> NextStep:
        return NextStep(action="show", source_id=self.source_id, options=self._given(options))

    def open(self) -> NextStep:
        return NextStep(action="open", source_id=self.source_id)

    def _given(self, options: dict[str, Option]) -> dict[str, Option]:
        return {name: value for name, value in (options | {"app": list(self.app)}).items() if value}
