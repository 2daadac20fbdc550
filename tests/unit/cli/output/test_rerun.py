import pytest

from fleetprof.cli.output.rerun import Rerun

ATTACHED = Rerun("cpu", ["--pid", "7"], ["--duration", "5"])
LAUNCHED = Rerun("cpu", ["--", "python", "my job.py"], is_command=True)


@pytest.mark.parametrize(
    ("rerun", "is_stored", "suggested", "shown"),
    [
        (ATTACHED, True, "show 1234 --lines f", "show 1234 --lines f"),
        (ATTACHED, False, "show 1234 --lines f", "cpu --duration 5 --lines f --pid 7"),
        (ATTACHED, False, "stacks --pid 7 --node a", "stacks --pid 7 --node a"),
        (LAUNCHED, False, "show 1234 --lines '<module>'", "cpu --lines '<module>' -- python 'my job.py'"),
        (LAUNCHED, True, "stacks --pid 7 --node a --native", "stacks --native -- python 'my job.py'"),
    ],
)
def test_a_next_command_works_after_its_result_or_process_has_gone(rerun, is_stored, suggested, shown):
    assert rerun.adapt(f"fleetprof {suggested}", is_stored=is_stored) == f"fleetprof {shown}"
