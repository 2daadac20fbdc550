import pytest

from fleetprof.cli.output.rerun import Rerun
from fleetprof.model.next_step import NextStep

ATTACHED = Rerun("cpu", ["--pid", "7"], ["--duration", "5"])
LAUNCHED = Rerun("cpu", ["--", "python", "my job.py"], is_command=True)
DUMP = NextStep(action="capture", kind="stacks", pid=7, node_id="a", options={"native": True})


def lines(function):
    return NextStep(action="show", source_id="1234", options={"lines": function})


@pytest.mark.parametrize(
    ("rerun", "is_stored", "suggested", "shown"),
    [
        (ATTACHED, True, lines("f"), "show 1234 --lines f"),
        (ATTACHED, False, lines("f"), "cpu --duration 5 --lines f --pid 7"),
        (ATTACHED, False, DUMP, "stacks --pid 7 --node a --native"),
        (LAUNCHED, False, lines("<module>"), "cpu --lines '<module>' -- python 'my job.py'"),
        (LAUNCHED, True, DUMP, "stacks --native -- python 'my job.py'"),
    ],
)
def test_a_next_command_works_after_its_result_or_process_has_gone(rerun, is_stored, suggested, shown):
    assert rerun.command(suggested, is_stored=is_stored) == f"fleetprof {shown}"
