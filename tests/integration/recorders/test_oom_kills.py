"""Real OOM kills, on this kernel and as on one that drops an exit status once it has been collected."""

import signal
import sys
from contextlib import ExitStack, contextmanager

import pytest

from fleetprof_workers.agent.flight.deaths import MAX_EXITS
from support.cgroups import limited_cgroup
from support.processes import TARGETS, Processes
from support.recording import Recorded, tell
from support.service import Service

pytestmark = pytest.mark.long


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module", params=["this", "old"])
def kernel(request):
    with Service() as service:
        service.start(agent=False)
        prefix = [sys.executable, TARGETS / "old_kernel.py"] if request.param == "old" else []
        service.start_agent("alpha", "--allow-recording", prefix=prefix)
        yield service
        assert "Traceback" not in service.log("alpha")


@pytest.mark.parametrize("cgroup_goes", [False, True])
def test_an_oom_kill_is_stored_and_the_clean_exits_around_it_are_not(kernel, processes, cgroup_goes):
    recorded = Recorded(kernel, processes).add_recorder()
    leavers = [recorded.start() for _ in range(MAX_EXITS + 1)]
    with ExitStack() as stack:
        folder = stack.enter_context(limited_cgroup("memory", str(100 * 2**20), "memory.limit_in_bytes"))
        recorded.processes = stack.enter_context(Processes())
        prefix = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]
        victim, sibling = (recorded.start(prefix=prefix) for _ in range(2))
        recorded.wait(*(each.pid for each in (*leavers, victim, sibling)))
        for leaver in leavers:
            tell(leaver, "leave")
            leaver.wait()
        tell(victim, "grow")
        recorded.wait(victim.pid, seconds=recorded.listed()[victim.pid]["recorded_seconds"] + 1)
        # Otherwise it could read the status and the counter before they have gone.
        with frozen(kernel.agents["alpha"]):
            victim.wait()
            sibling.terminate()
            sibling.wait()
            if cgroup_goes:
                stack.close()
        finding = recorded.last_words(victim.pid)[1]["findings"][0]

    assert finding["evidence"]["oom_killed"]
    assert finding["evidence"]["oom_inferred"] == ("likely from" in finding["detail"]) == cgroup_goes
    is_certain = finding["evidence"]["signal"] and not cgroup_goes
    assert finding["certainty"] == ("certain" if is_certain else "likely")
    assert "OOM kill. It was last seen in grow (" in finding["detail"]
    assert (list(recorded.deaths()), recorded.state()["exits_capped"]) == ([victim.pid], 0)
