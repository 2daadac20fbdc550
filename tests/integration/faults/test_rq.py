import json
import os
import pickle
import subprocess

import pytest
from rq import Callback, Queue
from rq.serializers import JSONSerializer

from fleetprof.store import keys
from support.processes import script
from support.waiting import wait_for


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def rq_info(fleet, *flags):
    argv = [script("rq"), "info", "--raw", "--url", fleet.redis_url, *flags]
    return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60).stdout


def test_jobs_that_name_other_code_run_nothing(fleet, tmp_path, figure):
    # Called as a function or as a callback, with any arguments, this leaves a trace. So does importing it.
    (tmp_path / "planted.py").write_text(
        f"import os\nos.mkdir({str(tmp_path / 'imported')!r})\nrun = print\n"
    )
    as_json = Queue(keys.SINGLE_QUEUE, fleet.redis, serializer=JSONSerializer)
    foreign = [
        as_json.enqueue("os.mkdir", str(tmp_path / "json")),
        as_json.enqueue("planted.run", on_failure=Callback("planted.run")),
        as_json.enqueue("fleetprof.capture", "an-id-with-no-record"),
        Queue(keys.BATCH_QUEUE, fleet.redis).enqueue("print", MakesFolder(tmp_path / "pickle")),
    ]
    pickled = pickle.dumps(MakesFolder(tmp_path / "pickled-field"))
    callbacks = {f"{when}_callback_name": "planted.run" for when in ("success", "failure", "stopped")}
    changes = [
        ("failed", {"data": json.dumps(["os.mkdir", None, [str(tmp_path / "changed")], {}]), **callbacks}),
        ("failed", {"data": pickled}),
        ("failed", {"data": "[]", "timeout": "never"}),
        ("finished", {"meta": pickled, "result": pickled, **callbacks}),
    ]
    ours = [fleet.submit(node_id="sim-0", pid=1, duration=0.1) for _ in changes]
    for id, (_, fields) in zip(ours, changes, strict=True):
        fleet.redis.hset(keys.RQ_JOB + id, mapping=fields)
    fleet.redis.lpush(keys.RQ_QUEUE + keys.SINGLE_QUEUE, b"\xff no such job")
    argv = [script("fleetprof-worker"), "--redis-url", fleet.redis_url]
    fleet.workers.append(fleet.spawn("worker", argv, env={"PYTHONPATH": tmp_path}))

    assert [fleet.final(id)["status"] for id in ours] == [status for status, _ in changes]
    assert [fleet.simulated_starts()[id] for id in ours] == [0, 0, 0, 1]
    assert {fleet.redis.hget(job.key, "status") for job in foreign} == {b"failed"}
    assert [path.name for path in tmp_path.iterdir()] == ["planted.py"]
    fleet.assert_nothing_pending()
    figure("Jobs name another function, a callback or a pickle", "Nothing runs")


@pytest.mark.ci
def test_rq_info_shows_the_worker_and_its_jobs_and_harms_nothing(fleet, figure):
    name = fleet.worker_name(fleet.start_worker("--max-in-flight", 5, "--lease-seconds", 4))
    fleet.capture(node_id="sim-0", pid=1, duration=0.1)
    single = fleet.submit(node_id="sim-0", pid=1, duration=300)
    batch = fleet.submit("batches", selector={"nodes": ["sim-1"]}, duration=300)
    wait_for(lambda: fleet.record(batch, "batches")["counts"]["running"] == 4, "the worker to be full")
    wait_for(lambda: fleet.redis.hget(keys.RQ_WORKER + name, "state") == b"busy", "its heartbeat")

    for flags in ((), ("--queue-class", "fleetprof.store.jobs.CaptureQueue")):
        shown = rq_info(fleet, *flags)
        assert "queue fleetprof 0, 1 executing" in shown
        assert "queue fleetprof-batch 6, 4 executing" in shown
        (line,) = (line for line in shown.splitlines() if name in line)
        assert "busy fleetprof, fleetprof-batch. jobs: 1 finished, 0 failed" in line

    assert fleet.redis.hget(keys.RQ_JOB + single, "status") == b"started"
    fleet.http.post(f"/profiles/{single}/cancel").raise_for_status()
    fleet.http.post(f"/batches/{batch}/cancel").raise_for_status()
    assert fleet.final(single)["has_result"]
    assert fleet.final(batch, "batches")["counts"]["cancelled"] == 10
    fleet.assert_nothing_pending()
    figure("`rq info`, with its clean-up", "Shows the worker and its jobs, and harms none")
