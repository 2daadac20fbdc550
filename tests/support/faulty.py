"""A service for fault tests. It records how often each id was captured."""

import json
import signal
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from fleetprof.store import keys
from support.redis_servers import Replicated
from support.service import Service
from support.waiting import wait_for


@dataclass(frozen=True)
class Pace:
    """The short pace shortens waits with flags. The long pace has default settings and longer outages."""

    is_long: bool

    def pick(self, short, long):
        return long if self.is_long else short

    def flags(self, *short):
        return self.pick(short, ())


def timestamp(record, name):
    return datetime.fromisoformat(record[f"{name}_at"]).timestamp()


class FaultyService(Service):
    def __init__(self, pace):
        super().__init__()
        self.pace = pace
        self.workers = []
        self._starts, self._releases = self.folder / "starts", self.folder / "releases"

    def start_agent(self, node_id, *flags, **options):
        # At this level, its ledger logs each capture that it starts.
        return super().start_agent(node_id, "--log-level", "debug", *flags, **options)

    def start_simulated_agents(self, count, *flags, **options):
        files = ("--starts-file", self._starts, "--releases-file", self._releases)
        return super().start_simulated_agents(count, *files, *flags, **options)

    def start_worker(self, *flags):
        self.workers.append(super().start_worker(*self.pace.flags("--lease-seconds", 1.5), *flags))
        return self.worker

    def worker_name(self, worker):
        """Waits until it has registered with RQ."""

        def registered():
            assert worker.poll() is None, self.log("worker")
            for key in self.redis.scan_iter(keys.RQ_WORKER + "*", count=10**5, _type="hash"):
                if self.redis.hget(key, "pid") == str(worker.pid).encode():
                    return key.decode().removeprefix(keys.RQ_WORKER)
            return None

        return wait_for(registered, "a worker to register", 60)

    def end_workers(self):
        while self.workers:
            self.processes.end(self.workers.pop())

    def delete_unfinished(self):
        """Deletes what a test has left unfinished, so that it can't affect the next test."""
        for collection in ("batches", "profiles"):
            for status in ("queued", "running"):
                for record in self.http.get(f"/{collection}", params={"status": status}).json()["items"]:
                    self.http.delete(f"/{collection}/{record.get('profiling_id') or record['batch_id']}")

    def stop(self, process, number=signal.SIGTERM):
        process.send_signal(number)
        return process.wait(60)

    def record(self, id, collection="profiles"):
        return self.http.get(f"/{collection}/{id}").raise_for_status().json()

    def holder(self, id):
        return (self.redis.hget(keys.RECORD + id, "worker") or b"").decode()

    def start_capture(self, duration, node_id="alpha"):
        """Starts a real capture of a new target, and waits for its first sample. Returns the id and pid."""
        pid = self.processes.target("sleeper").pid
        id = self.submit(kind="wall", node_id=node_id, pid=pid, duration=duration)
        # A short capture can begin and end between two looks.
        wait_for(lambda: self.is_sampling(pid) or self.record(id)["finished_at"], "the capture to begin", 60)
        return id, pid

    def capture_count(self, id):
        """How often the ledgers of the real agents started this id, including agents that have died."""
        return sum(self.log(node).count(f"starting a capture profiling_id={id}\n") for node in self.agents)

    def assert_captured_once(self, id, duration):
        """Checks that the capture ran once and has a complete result. Returns its record."""
        record = self.final(id)
        assert (record["status"], record["error"]) == ("finished", None), record
        summary = self.summary(id)
        assert summary["top"][0]["function"] == "nap"
        assert summary["quality"]["sampler"] == "builtin"
        assert not summary["quality"]["partial"]
        assert summary["quality"]["elapsed"] >= duration * 0.95
        assert self.capture_count(id) == 1
        # The agent gives this warning when it has replaced a reader part-way.
        assert "sampling_errors" not in [warning["code"] for warning in record["warnings"]], record
        return record

    def simulated_starts(self):
        """How often the simulated agents started each id."""
        whole_lines = self._starts.read_text().split("\n")[:-1]
        return Counter(json.loads(line)["profiling_id"] for line in whole_lines)

    def is_released(self, id):
        """Whether a simulated agent has dropped its copy of the result."""
        return id in self._releases.read_text()

    def assert_nothing_pending(self):
        """Checks that no job, lease or deadline is left, and that the byte counter matches the results."""
        waiting = [keys.RQ_QUEUE + queue for queue in (keys.SINGLE_QUEUE, keys.BATCH_QUEUE)]
        waiting += [keys.RQ_STARTED + queue for queue in (keys.SINGLE_QUEUE, keys.BATCH_QUEUE)]
        waiting += [f"{keys.INDEX}profile:status={status}" for status in ("queued", "running")]
        waiting += [keys.LEASES, keys.DEADLINES, keys.UNRESOLVED]
        left = [key for key in waiting if self.redis.exists(key)]
        assert not left, left
        results = set(self.redis.scan_iter(keys.RESULT + "*", count=10**5))
        assert sum(map(self.redis.strlen, results)) == int(self.redis.get(keys.RESULT_BYTES) or 0)

    def assert_no_crash(self):
        for log in self.folder.glob("*.log"):
            assert "Traceback" not in log.read_text(errors="replace"), self.log(log.stem)[-4000:]


class ReplicatedService(FaultyService):
    """Its Redis is a primary and a replica under Sentinel. `redis` follows the primary."""

    def __init__(self, pace, **sentinel_options):
        super().__init__(pace)
        self._sentinel_options = sentinel_options

    def start_redis(self):
        self.replicated = Replicated(self.processes, self.folder, **self._sentinel_options)
        self.redis_url = self.replicated.url
        self.redis = self.replicated.primary.client

    def settle(self):
        self.replicated.settle()
        self.redis = self.replicated.primary.client

    def __exit__(self, *_):
        self.replicated.close()
        super().__exit__()
