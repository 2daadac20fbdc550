import time

from fleetprof.profile.result import Result
from fleetprof.store import keys
from support.faulty import moment
from support.simulated_agents import BALLAST, ballast
from support.waiting import wait_for


def test_results_of_30_mb_pass_through_a_budget_that_holds_one(fleet, pace, figure):
    size = 30 * 2**20
    fleet.start_worker("--transfer-budget-bytes", 40 * 2**20)
    agents = fleet.start_simulated_agents(1, "--prefix", "large", "--result-bytes", size)
    ids = [fleet.submit(node_id="large-0", pid=1, duration=0.1) for _ in range(pace.pick(2, 10))]

    records = [fleet.final(id) for id in ids]
    for id in ids:
        assert Result(fleet.redis.get(keys.RESULT + id)).attachment(BALLAST) == ballast(id, size)
        assert fleet.summary(id)["top"][0]["function"] == "hot"
        fleet.http.delete(f"/profiles/{id}").raise_for_status()
    fleet.processes.end(agents)
    took = max(moment(record, "finished") for record in records) - moment(records[0], "created")
    figure(f"{len(ids)} results of 30 MB at once", "The same to the byte; all stored after", took)


def test_a_single_request_goes_ahead_of_a_batch_of_10_000(fleet, pace, figure):
    fleet.name_of(fleet.start_worker(*pace.flags("--max-in-flight", 300)))
    targets = [{"node_id": f"sim-{n % 3}", "pid": n + 1} for n in range(10_000)]
    batch = fleet.submit("batches", targets=targets, duration=300)
    pid = fleet.processes.target("sleeper").pid

    singles = []

    def is_under_way():
        record = fleet.record(batch, "batches")
        singles.append(fleet.capture(kind="stacks", node_id="alpha", pid=pid))
        return record["total"] == 10_000 and record["counts"]["running"] == pace.pick(300, 10_000)

    # While the batch is being made, while it is being sent, and once it fills the worker.
    wait_for(is_under_way, "the batch to fill the worker", 120)
    assert fleet.capture(node_id="sim-0", pid=1, duration=0.1)["status"] == "finished"

    assert {record["status"] for record in singles} == {"finished"}
    counts = fleet.record(batch, "batches")["counts"]
    assert counts["queued"] + counts["running"] == 10_000
    cancelled_at = time.time()
    fleet.http.post(f"/batches/{batch}/cancel").raise_for_status()
    record = fleet.final(batch, "batches")
    assert record["counts"]["cancelled"] == 10_000
    figure("A batch of 10,000 is cancelled", "Final after", moment(record, "finished") - cancelled_at)
    fleet.assert_settled()
    waits = sorted(moment(record, "started") - moment(record, "created") for record in singles)
    figure(
        f"{len(waits)} single requests behind a batch of 10,000",
        "The median starts after",
        waits[len(waits) // 2],
        1,
    )
    figure(f"{len(waits)} single requests behind a batch of 10,000", "The slowest starts after", waits[-1], 2)
