"""What a recorder has when its agent comes back."""

import pytest

from support.cgroups import limited_cgroup
from support.processes import Processes
from support.recording import Recorded, run, tell
from support.service import Service
from support.waiting import wait_for

pytestmark = pytest.mark.long


@pytest.fixture
def fleet():
    with Service() as service:
        service.start(agent=False).start_agent("alpha", "--allow-recording")
        yield service
        assert "Traceback" not in service.log("alpha")


def stop_agent(fleet):
    fleet.agents["alpha"].terminate()
    assert fleet.agents["alpha"].wait(30) == 0


def test_recordings_and_unreported_deaths_survive_an_upgrade(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    survivor, crasher, leaver = (recorded.start() for _ in range(3))
    recorded.wait(survivor.pid, crasher.pid, leaver.pid)
    run(survivor, "later_work")
    fleet.processes.end(fleet.api)
    tell(crasher, "crash")
    crasher.wait()
    stop_agent(fleet)
    tell(leaver, "leave")
    leaver.wait()
    fleet.start_api()
    fleet.start_agent("alpha", "--allow-recording")

    def summary_of(process):
        return fleet.summary(fleet.capture(kind="wall", pid=process.pid, last=120)["profiling_id"])

    assert (
        "code 3. It was last seen in crash (" in recorded.last_words(crasher.pid)[1]["findings"][0]["detail"]
    )
    assert "burn" in [row["function"] for row in summary_of(survivor)["top"]]
    assert "ended during a restart of the agent" in summary_of(leaver)["findings"][0]["detail"]
    assert list(recorded.deaths()) == [crasher.pid]
    survivor.kill()
    assert "SIGKILL" in recorded.last_words(survivor.pid)[1]["findings"][0]["detail"]

    fleet.http.delete(f"/recorders/{recorded.name}")
    wait_for(lambda: not list(fleet.folder.glob("state/*/*")), "the files to go")


def test_a_death_that_waits_for_a_worker_survives_a_killed_agent(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    crasher = recorded.start()
    recorded.wait(crasher.pid)
    fleet.processes.end(fleet.worker)
    tell(crasher, "crash")
    wait_for(recorded.deaths, "the record")
    fleet.agents["alpha"].kill()
    fleet.start_worker()
    fleet.start_agent("alpha", "--allow-recording")

    assert "exited with code 3" in recorded.last_words(crasher.pid)[1]["findings"][0]["detail"]


def test_an_oom_kill_between_two_agents_is_stored(fleet):
    with (
        limited_cgroup("memory", str(50 * 2**20), "memory.limit_in_bytes") as folder,
        Processes() as processes,
    ):
        recorded = Recorded(fleet, processes).add_recorder()
        victim = recorded.start(prefix=["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"])
        recorded.wait(victim.pid)
        stop_agent(fleet)
        tell(victim, "grow")
        victim.wait()
        fleet.start_agent("alpha", "--allow-recording")
        finding = recorded.last_words(victim.pid)[1]["findings"][0]

    assert (finding["evidence"]["oom_killed"], finding["certainty"]) == (True, "likely")
    assert finding["evidence"]["seconds_before"] is None
