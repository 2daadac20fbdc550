import signal
import time

import pytest

from fleetprof.store import keys
from support.faulty import timestamp
from support.waiting import wait_for


def test_another_worker_finishes_what_a_killed_one_began(fleet, pace, figure):
    duration = pace.pick(2, 3)
    killed = fleet.start_worker()
    id, _ = fleet.start_capture(duration)
    fleet.stop(killed, signal.SIGKILL)
    killed_at = time.time()
    fleet.start_worker()

    record = fleet.assert_captured_once(id, duration)
    assert timestamp(record, "finished") > killed_at
    fleet.assert_nothing_pending()
    late = timestamp(record, "finished") - timestamp(record, "started") - duration
    figure(
        "Worker killed mid-capture", "Complete, captured once; stored after the capture's end by", late, 20
    )


@pytest.mark.ci
def test_sigterm_hands_work_back_without_waiting_for_the_lease(fleet, figure):
    leaving = fleet.start_worker("--lease-seconds", 600)
    id, _ = fleet.start_capture(60)
    successor = fleet.worker_name(fleet.start_worker())
    began = time.monotonic()
    leaving.terminate()
    wait_for(lambda: fleet.holder(id) == successor, "the other worker to take over")
    took = time.monotonic() - began

    assert leaving.wait(30) == 0
    fleet.http.post(f"/profiles/{id}/cancel").raise_for_status()
    assert fleet.final(id)["status"] == "cancelled"
    assert fleet.capture_count(id) == 1
    figure("Worker gets SIGTERM", "Another holds its captures after", took, 1)


@pytest.mark.ci
def test_a_paused_worker_that_wakes_changes_nothing(fleet, pace, figure):
    paused = fleet.start_worker(*pace.flags("--unreachable-after", 2.5))
    long_id, long_pid = fleet.start_capture(300)
    id, _ = fleet.start_capture(1)
    paused.send_signal(signal.SIGSTOP)
    # Longer than --unreachable-after, so that it could wrongly blame the agent for the silence.
    wake_at = time.monotonic() + pace.pick(3, 25)
    successor = fleet.worker_name(fleet.start_worker("--lease-seconds", 600))
    fleet.assert_captured_once(id, 1)
    wait_for(
        lambda: fleet.holder(long_id) == successor and time.monotonic() > wake_at, "its lease to pass", 60
    )

    def state():
        records = [fleet.redis.hgetall(keys.RECORD + each) for each in (id, long_id)]
        return records, fleet.redis.get(keys.RESULT + id), fleet.redis.get(keys.RESULT_BYTES)

    before = state()
    paused.send_signal(signal.SIGCONT)
    its_key = keys.RQ_WORKER + fleet.worker_name(paused)
    wait_for(lambda: fleet.redis.hget(its_key, "state") == b"idle", "it to drop both captures")
    assert fleet.stop(paused) == 0

    assert state() == before
    assert fleet.is_sampling(long_pid)
    fleet.http.post(f"/profiles/{long_id}/cancel").raise_for_status()
    assert fleet.final(long_id)["has_result"]
    assert fleet.capture_count(id) == fleet.capture_count(long_id) == 1
    figure("Worker paused past its lease", "On waking it changes nothing")


@pytest.mark.ci
def test_a_cancel_that_comes_while_no_worker_holds_the_capture_is_not_lost(fleet):
    fleet.start_worker()
    id, _ = fleet.start_capture(300)
    fleet.stop(fleet.worker)
    assert fleet.http.post(f"/profiles/{id}/cancel").json()["status"] == "running"
    fleet.start_worker()
    assert fleet.final(id)["status"] == "cancelled"
    assert fleet.capture_count(id) == 1
