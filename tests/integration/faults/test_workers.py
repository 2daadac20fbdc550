import signal
import time

from fleetprof.store import keys
from support.faulty import FaultyService, moment
from support.lone_agent import py_spies_on
from support.waiting import wait_for


def test_another_worker_finishes_what_a_killed_one_began(fleet, pace, figure):
    duration = pace.pick(2, 3)
    doomed = fleet.start_worker()
    id, pid = fleet.begin(duration)
    fleet.stop(doomed, signal.SIGKILL)
    killed_at = time.time()
    fleet.start_worker()

    record = fleet.assert_whole(id, pid, duration)
    assert moment(record, "finished") > killed_at
    fleet.assert_settled()
    late = moment(record, "finished") - moment(record, "started") - duration
    figure("Worker killed mid-capture", "Whole, attached once; stored after the capture's end by", late, 20)


def test_sigterm_hands_work_back_without_waiting_for_the_lease(fleet, figure):
    leaving = fleet.start_worker("--lease-seconds", 600)
    id, pid = fleet.begin(60)
    heir = fleet.name_of(fleet.start_worker())
    began = time.monotonic()
    leaving.terminate()
    wait_for(lambda: fleet.holder(id) == heir, "the other worker to take over")
    took = time.monotonic() - began

    assert leaving.wait(30) == 0
    fleet.http.post(f"/profiles/{id}/cancel").raise_for_status()
    assert fleet.final(id)["status"] == "cancelled"
    assert fleet.attaches(pid) == 1
    figure("Worker gets SIGTERM", "Another holds its captures after", took, 1)


def test_a_paused_worker_that_wakes_changes_nothing(fleet, pace, figure):
    sleeper = fleet.start_worker(*pace.flags("--unreachable-after", 2.5))
    long_id, long_pid = fleet.begin(300)
    id, pid = fleet.begin(1)
    sleeper.send_signal(signal.SIGSTOP)
    # Long enough for it to think that the agent has been silent, too.
    wake_at = time.monotonic() + pace.pick(3, 25)
    heir = fleet.name_of(fleet.start_worker("--lease-seconds", 600))
    fleet.assert_whole(id, pid, 1)
    wait_for(lambda: fleet.holder(long_id) == heir and time.monotonic() > wake_at, "its lease to pass", 60)

    def state():
        records = [fleet.redis.hgetall(keys.RECORD + each) for each in (id, long_id)]
        return records, fleet.redis.get(keys.RESULT + id), fleet.redis.get(keys.RESULT_BYTES)

    before = state()
    sleeper.send_signal(signal.SIGCONT)
    its_key = keys.RQ_WORKER + fleet.name_of(sleeper)
    wait_for(lambda: fleet.redis.hget(its_key, "state") == b"idle", "it to let go of both")
    assert fleet.stop(sleeper) == 0

    assert state() == before
    assert py_spies_on(long_pid)
    fleet.http.post(f"/profiles/{long_id}/cancel").raise_for_status()
    assert fleet.final(long_id)["has_result"]
    assert fleet.attaches(pid) == fleet.attaches(long_pid) == 1
    figure("Worker paused past its lease", "On waking it changes nothing")


def test_a_cancel_that_comes_while_no_worker_holds_the_capture_is_not_lost(fleet):
    fleet.start_worker()
    id, pid = fleet.begin(300)
    fleet.stop(fleet.worker)
    assert fleet.http.post(f"/profiles/{id}/cancel").json()["status"] == "running"
    fleet.start_worker()
    assert fleet.final(id)["status"] == "cancelled"
    assert fleet.attaches(pid) == 1


def test_requests_time_out_with_no_worker_alive(pace, figure):
    # The default is ten minutes, which even the long run doesn't wait for.
    timeout = pace.pick(1.5, 10)
    with FaultyService(pace) as fleet:
        fleet.start("--start-timeout", timeout, agent=False)
        fleet.start_simulated_agents(1)
        fleet.name_of(fleet.worker)
        orphan = fleet.submit(node_id="sim-0", pid=1, duration=300)
        wait_for(fleet.simulated_starts, "it to begin")
        fleet.stop(fleet.worker, signal.SIGKILL)
        single = fleet.submit(node_id="sim-0", pid=2)
        batch = fleet.submit("batches", selector={"nodes": ["sim-0"]})

        record = fleet.final(single)
        assert record["error"]["code"] == "start_timeout"
        assert fleet.final(batch, "batches")["error"]["code"] == "start_timeout"
        assert fleet.final(orphan)["error"]["code"] == "result_lost"
        fleet.assert_settled()
    late = moment(record, "finished") - moment(record, "created") - timeout
    figure("No worker alive", f"`start_timeout`, past `--start-timeout {timeout}` by", late, 1)
