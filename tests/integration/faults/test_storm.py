"""Faults of the workers, the API and Redis, in a seeded order, under a stream of requests."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import wait_for

SEED = 9


class Storm:
    def __init__(self, fleet):
        self.fleet, self.random = fleet, random.Random(SEED)
        self.workers = [fleet.start_worker() for _ in range(2)]
        self.accepted = []
        self.done = threading.Event()

    def keep_submitting(self):
        durations = random.Random(SEED)
        with self.fleet.client(retry_for=120) as client:
            client.nodes()
            while not self.done.wait(0.03):
                number = len(self.accepted)
                options = {"node_id": f"sim-{number % 4}", "duration": durations.uniform(0.1, 1.5)}
                job = client.submit(pid=number + 1, tags={"storm": "yes"}, **options)
                self.accepted.append(job.profiling_id)

    def kill_worker(self, number=signal.SIGKILL):
        worker = self.workers.pop(0)
        self.fleet.worker_name(worker)
        self.fleet.stop(worker, number)
        self.workers.append(self.fleet.start_worker())

    def stop_worker(self):
        self.kill_worker(signal.SIGTERM)

    def pause_worker(self):
        worker = self.workers[0]
        self.fleet.worker_name(worker)
        worker.send_signal(signal.SIGSTOP)
        self.wait_for_submits(self.fleet.pace.pick(45, 400))
        worker.send_signal(signal.SIGCONT)

    def kill_api(self):
        self.fleet.stop(self.fleet.api, signal.SIGKILL)
        self.fleet.start_api()

    def kill_redis(self):
        self.fleet.stop(self.fleet.redis_process, signal.SIGKILL)
        self.fleet.start_redis()

    def pause_redis(self):
        """At the long pace, callers time out: Redis runs their commands later, and the replies are lost."""
        self.fleet.redis_process.send_signal(signal.SIGSTOP)
        self.done.wait(self.fleet.pace.pick(0.2, 12))
        self.fleet.redis_process.send_signal(signal.SIGCONT)

    def wait_for_submits(self, requests):
        goal = len(self.accepted) + requests
        wait_for(lambda: len(self.accepted) >= goal, "requests to be accepted", 90)


@pytest.mark.long
def test_every_accepted_id_gets_its_own_result_once(fleet, pace, figure):
    storm = Storm(fleet)
    kinds = [storm.kill_worker, storm.stop_worker, storm.pause_worker, storm.kill_api]
    kinds += [storm.kill_redis, storm.pause_redis]
    faults = kinds * pace.pick(1, 5)
    storm.random.shuffle(faults)
    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(storm.keep_submitting)
        try:
            for fault in faults:
                storm.wait_for_submits(storm.random.randint(5, pace.pick(8, 60)))
                fault()
        finally:
            storm.done.set()
        submitting.result()

    for number, id in enumerate(storm.accepted):
        record = fleet.final(id)
        assert (record["status"], record["error"], record["pid"]) == ("finished", None, number + 1)
        assert fleet.summary(id)["top"][0]["function"] == "hot"
    starts = fleet.simulated_starts()
    assert {starts[id] for id in storm.accepted} == {1}
    with fleet.client() as client:
        # A retried submit made no second record.
        assert len(client.profiles(tags={"storm": "yes"}, limit=None)) == len(storm.accepted)
    fleet.assert_nothing_pending()
    fault = f"{len(faults)} kills, stops and pauses of workers, the API and Redis"
    figure(fault, f"All {len(storm.accepted):,} accepted ids finished, each captured once")
