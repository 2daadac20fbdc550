import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetprof.store import keys
from support.waiting import wait_for


@pytest.mark.ci
def test_a_waiting_client_and_a_partly_resolved_batch_survive_a_killed_api(fleet, pace, figure):
    duration, count = pace.pick(1, 5), pace.pick(600, 10_000)
    fleet.start_worker()
    id, _ = fleet.start_capture(duration)
    with fleet.client(retry_for=90) as client, ThreadPoolExecutor() as pool:
        job = client.get(id)
        waiting = pool.submit(job.wait, timeout=120)
        targets = [{"node_id": f"sim-{n % 4}", "pid": n + 1} for n in range(count)]
        batch = fleet.submit("batches", targets=targets, duration=0.1)
        while not fleet.redis.llen(keys.MEMBERS + batch) and fleet.api.poll() is None:
            pass
        fleet.stop(fleet.api, signal.SIGKILL)
        made = fleet.redis.llen(keys.MEMBERS + batch)
        wait_for(lambda: fleet.redis.exists(keys.RESULT + id), "the result, with no API alive")
        fleet.start_api()
        if not pace.is_long:
            # No flag shortens the dead API's leases.
            fleet.redis.zadd(keys.UNRESOLVED, {batch: 0}, xx=True)
            fleet.redis.delete(keys.LEADER_LEASE)
        waiting.result()
        assert job.summary().top[0].function == "nap"
    fleet.assert_captured_once(id, duration)
    figure("API killed", "A waiting client gets its result from the next API")

    record = fleet.final(batch, "batches")
    assert (record["total"], record["complete"]) == (count, True)
    starts = fleet.simulated_starts()
    assert {starts[member.decode()] for member in fleet.redis.lrange(keys.MEMBERS + batch, 0, -1)} == {1}
    fleet.assert_nothing_pending()
    figure(f"API killed with {made:,} of a batch's {count:,} members made", "Complete, each captured once")
