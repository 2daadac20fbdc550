import os
from types import SimpleNamespace

import pytest

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.samplers.pyspy.failures import failure

NOT_FOUND = "Error: No such file or directory (os error 2)"


def explain(status, text):
    run = SimpleNamespace(status=status, text=text, timed_out=False)
    return failure(checks.identify(os.getpid()), run)


@pytest.mark.parametrize(
    ("status", "text", "cause", "remedy"),
    [
        (-9, "", "killed by SIGKILL", "OOM kill"),
        (-11, "", "Segmentation fault", "builtin sampler"),
        (None, "", "couldn't be started", "limits"),
        (1, NOT_FOUND, "can't be found", "builtin sampler"),
        (1, "Failed to find a python interpreter in the .data section", "4,096", "builtin sampler"),
        (1, "Error: something new", "It said: Error: something new", "builtin sampler"),
    ],
)
def test_a_failure_has_a_cause_and_a_remedy_that_can_help(status, text, cause, remedy):
    error = explain(status, text)

    assert (error.code, cause in error.detail, remedy in error.remedy) == ("profiler_failed", True, True)
    assert not any(words in str(error) for words in ("Try again", "doctor", "no message"))


def test_a_replaced_python_is_named(monkeypatch):
    monkeypatch.setattr(procfs, "maps", lambda pid: "0-1 r-xp 0 0:1 2 /lib/libpython3.9.so.1.0 (deleted)\n")
    error = explain(1, NOT_FOUND)

    assert ("replaced on disk" in error.detail, error.remedy[:7]) == (True, "Restart")
