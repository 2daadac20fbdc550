import time

import pytest

from fleetprof.profile.result import Result
from fleetprof.store import keys
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.dispatcher.settings import WorkerSettings
from support.faulty import timestamp
from support.simulated_agents import BALLAST, ballast
from support.waiting import wait_for


@pytest.mark.long
def test_large_results_pass_through_a_budget_that_holds_only_two(fleet, pace, figure):
    megabytes = 50
    size = megabytes * 2**20
    fleet.start_worker()
    agents = fleet.start_simulated_agents(2, "--prefix", "large", "--result-bytes", size)
    ids = [fleet.submit(node_id=f"large-{n % 2}", pid=1, duration=0.1) for n in range(pace.pick(3, 6))]

    records = [fleet.final(id) for id in ids]
    for id in ids:
        assert Result(fleet.redis.get(keys.RESULT + id)).attachment(BALLAST) == ballast(id, size)
        assert fleet.summary(id)["top"][0]["function"] == "hot"
        fleet.http.delete(f"/profiles/{id}").raise_for_status()
    fleet.processes.end(agents)
    took = max(timestamp(record, "finished") for record in records) - timestamp(records[0], "created")
    figure(f"{len(ids)} results of {megabytes} MB at once", "Identical bytes; all stored after", took)


@pytest.mark.ci
def test_a_single_request_goes_ahead_of_a_large_batch(fleet, pace, figure):
    count, in_flight = pace.pick((1000, 300), (10_000, 10_000))
    fleet.worker_name(fleet.start_worker(*pace.flags("--max-in-flight", in_flight)))
    targets = [{"node_id": f"sim-{n % 3}", "pid": n + 1} for n in range(count)]
    batch = fleet.submit("batches", targets=targets, duration=300)
    pid = fleet.processes.target("sleeper").pid

    singles = []

    def fills_the_worker():
        record = fleet.record(batch, "batches")
        singles.append(fleet.capture(kind="stacks", node_id="alpha", pid=pid))
        return record["total"] == count and record["counts"]["running"] == in_flight

    # This submits single requests while the batch is created, while it is sent, and once it fills the worker.
    wait_for(fills_the_worker, "the batch to fill the worker", 120)
    assert fleet.capture(node_id="sim-0", pid=1, duration=0.1)["status"] == "finished"

    assert {record["status"] for record in singles} == {"finished"}
    counts = fleet.record(batch, "batches")["counts"]
    assert counts["queued"] + counts["running"] == count
    cancelled_at = time.time()
    fleet.http.post(f"/batches/{batch}/cancel").raise_for_status()
    record = fleet.final(batch, "batches")
    assert record["counts"]["cancelled"] == count
    took = timestamp(record, "finished") - cancelled_at
    figure(f"A batch of {count:,} is cancelled, with {in_flight:,} sampling", "Final after", took, 3)
    fleet.assert_nothing_pending()
    waits = sorted(timestamp(record, "started") - timestamp(record, "created") for record in singles)
    figure(
        f"{len(waits)} single requests behind a batch of {count:,}",
        "The median starts after",
        waits[len(waits) // 2],
        1,
    )
    figure(
        f"{len(waits)} single requests behind a batch of {count:,}", "The slowest starts after", waits[-1], 2
    )


@pytest.mark.long
def test_a_large_batch_is_cancelled_while_most_members_wait_on_their_nodes(fleet, figure):
    count, nodes, at_once = 10_000, 10, AgentSettings.model_fields["max_captures"].default
    # On a busy machine, renewing so many of the short pace's leases takes all of a worker's time.
    fleet.start_worker("--lease-seconds", WorkerSettings.model_fields["lease_seconds"].default)
    agents = fleet.start_simulated_agents(nodes, "--prefix", "limited", "--max-captures", at_once)
    targets = [{"node_id": f"limited-{n % nodes}", "pid": n + 1} for n in range(count)]
    earlier = fleet.simulated_starts().total()
    batch = fleet.submit("batches", targets=targets, duration=300)
    wait_for(
        lambda: fleet.record(batch, "batches")["counts"]["running"] == count, "the batch to be sent", 120
    )
    # This call follows the batch's calls, so by its end they have all arrived.
    fleet.capture(node_id="sim-0", pid=1, duration=2)
    cancelled_at = time.time()
    fleet.http.post(f"/batches/{batch}/cancel").raise_for_status()
    record = fleet.final(batch, "batches")

    assert record["counts"]["cancelled"] == count
    assert fleet.simulated_starts().total() - earlier == nodes * at_once + 1
    fleet.assert_nothing_pending()
    fleet.processes.end(agents)
    took = timestamp(record, "finished") - cancelled_at
    figure(f"A batch of {count:,} is cancelled, with {nodes * at_once} sampling", "Final after", took, 3)
