"""A steady stream of captures for fault tests, and the check that each ended as the manual promises."""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fleetprof.store import keys
from support.faulty import timestamp
from support.waiting import wait_for

_AGENT_FAILURES = ("agent_restarted", "agent_unreachable")


class Accepted(NamedTuple):
    id: str
    node_id: str
    pid: int
    at: float


class Stream:
    """Submits from one thread for as long as the `with` block lasts. Node `alpha` is real, and gets dumps."""

    def __init__(self, fleet, nodes, *, seed=0, pause=0.03):
        self._fleet, self._nodes, self._random, self._pause = fleet, nodes, random.Random(seed), pause
        self._real_pid = fleet.processes.target("sleeper").pid
        self._done = threading.Event()
        self.accepted = []
        # The ids that a replica lacked when it was promoted.
        self.may_be_lost = set()
        # For each death of an agent: its nodes, when it died, and when its successor had registered.
        self.deaths = []

    def __enter__(self):
        self._pool = ThreadPoolExecutor(1)
        self._submitting = self._pool.submit(self._keep_submitting)
        return self

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        self._submitting.result()

    def _keep_submitting(self):
        with self._fleet.client(retry_for=120) as client:
            while not self._done.wait(self._pause):
                node_id = self._random.choice(self._nodes)
                kind, pid, options = (
                    "cpu",
                    len(self.accepted) + 1,
                    {"duration": self._random.uniform(0.1, 1.5)},
                )
                if node_id == "alpha":
                    kind, pid, options = "stacks", self._real_pid, {}
                job = client.submit(kind, node_id=node_id, pid=pid, **options)
                self.accepted.append(Accepted(job.profiling_id, node_id, pid, time.time()))

    def wait_for(self, requests):
        goal = len(self.accepted) + requests
        wait_for(
            lambda: len(self.accepted) >= goal or self._submitting.done(), "requests to be accepted", 150
        )

    def ids_in(self, server):
        """The accepted ids that a Redis has."""
        ids = [each.id for each in self.accepted]
        found = server.client.pipeline(transaction=False)
        for id in ids:
            found.exists(keys.RECORD + id)
        return {id for id, exists in zip(ids, found.execute(), strict=True) if exists}

    def excuse_all_but(self, replicated):
        """Call it once the APIs have left the former primary."""
        self.may_be_lost |= {each.id for each in self.accepted} - replicated

    def outcomes(self):
        """Checks every accepted id, and counts them as finished, lost or failed with their agent."""
        fleet, counts = self._fleet, Counter()
        for each in self.accepted:
            if each.id in self.may_be_lost and fleet.http.get(f"/profiles/{each.id}").status_code == 404:
                counts["lost"] += 1
                continue
            record = fleet.final(each.id)
            if record["error"]:
                assert record["error"]["code"] in _AGENT_FAILURES and self._met_a_death(record), record
                counts["failed"] += 1
                continue
            assert (record["status"], record["pid"]) == ("finished", each.pid), record
            summary = fleet.summary(each.id)
            if each.node_id == "alpha":
                assert summary["threads"][0]["frames"][0]["function"] == "nap"
            else:
                assert summary["top"][0]["function"] == "hot"
                assert not summary["quality"]["partial"], record
            counts["finished"] += 1
        starts = fleet.simulated_starts()
        if "alpha" in self._nodes:
            starts.update(re.findall(r"starting a capture profiling_id=(\S+)", fleet.log("alpha")))
        assert not [id for id, count in starts.items() if count > 1]
        # A retried submit made no second record, unless a failover had lost the first.
        assert fleet.redis.zcard(f"{keys.INDEX}profile:all") == len(self.accepted) - counts["lost"]
        fleet.assert_nothing_pending()
        fleet.assert_no_crash()
        return counts

    def _met_a_death(self, record):
        return any(
            record["node_id"] in nodes
            and timestamp(record, "created") < back
            and timestamp(record, "finished") > died
            for nodes, died, back in self.deaths
        )
