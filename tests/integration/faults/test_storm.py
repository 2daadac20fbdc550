"""The fault campaign: faults of every part and failovers, in a seeded order, under a stream of requests."""

import random
import signal
import time

import pytest

from support.faulty import Pace, ReplicatedService
from support.streams import Stream

SEEDS = range(10)
FAULTS_PER_SEED = 100
STEADY = [f"sim-{number}" for number in range(4)]
MORTAL = ["mortal-0", "mortal-1"]


class Storm:
    def __init__(self, fleet):
        self.fleet, self.servers = fleet, fleet.replicated
        fleet.start_worker()
        fleet.start_simulated_agents(len(STEADY))
        self.mortal = fleet.start_simulated_agents(len(MORTAL), "--prefix", "mortal")
        self.stream = None

    def kill_worker(self, number=signal.SIGKILL):
        worker = self.fleet.workers.pop(0)
        self.fleet.worker_name(worker)
        self.fleet.stop(worker, number)
        self.fleet.start_worker()

    def stop_worker(self):
        self.kill_worker(signal.SIGTERM)

    def pause_worker(self):
        """For longer than its lease."""
        self.fleet.worker_name(self.fleet.workers[0])
        self._pause(self.fleet.workers[0], 1.7)

    def kill_api(self):
        self.fleet.stop(self.fleet.api, signal.SIGKILL)
        self.fleet.start_api()

    def kill_agents(self):
        died = time.time()
        self.fleet.processes.end(self.mortal)
        self.mortal = self.fleet.start_simulated_agents(len(MORTAL), "--prefix", "mortal")
        self.stream.deaths.append((MORTAL, died, time.time()))

    def kill_real_agent(self):
        died = time.time()
        self.fleet.stop(self.fleet.agents["alpha"], signal.SIGKILL)
        self.fleet.start_agent("alpha")
        self.stream.deaths.append((["alpha"], died, time.time()))

    def kill_replica(self):
        self.servers.replica.kill()
        self.servers.rejoin()
        self.fleet.settle()

    def cut_connections(self):
        for type in ("normal", "pubsub"):
            self.servers.primary.client.client_kill_filter(_type=type, user="fleetprof")

    def refuse_writes(self):
        self.servers.primary.client.config_set("min-replicas-to-write", 2)
        # The sleep is the fault.
        time.sleep(0.6)
        self.servers.primary.client.config_set("min-replicas-to-write", 0)

    def kill_primary(self):
        self._fail_over(self.servers.kill_primary)

    def hang_primary(self):
        """It resumes as a second primary, and runs the commands that were waiting for it."""
        self._fail_over(self.servers.hang_primary)

    def switch_over(self):
        self._fail_over(self.servers.switch_over)

    def _fail_over(self, fault):
        self.fleet.settle()
        fault()
        had = self.stream.ids_in(self.servers.replica)
        self.servers.wait_for_promotion()
        self.servers.rejoin()
        # The request that was under way may have been answered by the former primary.
        self.stream.wait_for(1)
        self.stream.excuse_all_but(had)
        self.fleet.settle()

    def _pause(self, process, seconds):
        process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)


FAULTS = [
    Storm.kill_worker,
    Storm.stop_worker,
    Storm.pause_worker,
    Storm.kill_api,
    Storm.kill_agents,
    Storm.kill_real_agent,
    Storm.kill_replica,
    Storm.cut_connections,
    Storm.refuse_writes,
    Storm.kill_primary,
    Storm.hang_primary,
    Storm.switch_over,
]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_accepted_id_ends_and_none_is_captured_twice(seed, figure):
    order = random.Random(seed)
    faults = (FAULTS * FAULTS_PER_SEED)[:FAULTS_PER_SEED]
    order.shuffle(faults)
    # One Sentinel, since an election would take seconds. test_failover.py has three.
    with ReplicatedService(Pace(is_long=False), sentinels=1, down_after=1) as fleet:
        storm = Storm(fleet.start())
        with Stream(fleet, [*STEADY, *MORTAL, "alpha"], seed=seed) as storm.stream:
            for fault in faults:
                storm.stream.wait_for(order.randint(1, 6))
                print(f"{time.time():.3f} {fault.__name__}")
                fault(storm)
        counts = storm.stream.outcomes()

    assert counts["finished"] > 5 * (counts["failed"] + counts["lost"])
    figure(
        f"{len(faults)} faults in a row, with seed {seed}",
        f"{counts['finished']:,} ids finish, {counts['failed']} fail with their agent, and {counts['lost']} "
        "that the replica lacked are lost. None is captured twice",
    )
