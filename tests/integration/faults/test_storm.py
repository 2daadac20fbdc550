"""The fault campaign: faults of every part and failovers, in a seeded order, under a stream of requests."""

import random
import signal
import time

import pytest

from support.faulty import FaultyService, Pace, ReplicatedService
from support.streams import Stream

# Each is a seed and a number of faults. The first has each kind of fault once.
RUNS = [pytest.param(10, 12, marks=pytest.mark.ci), *((seed, 100) for seed in range(10))]
STEADY = [f"sim-{number}" for number in range(4)]
MORTAL = ["mortal-0", "mortal-1"]


class Storm:
    def __init__(self, fleet):
        self.fleet = fleet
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
        self._pause(self.fleet.workers[0], self.fleet.pace.pick(1.7, 13))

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

    def kill_redis(self):
        self.fleet.stop(self.fleet.redis_process, signal.SIGKILL)
        self.fleet.start_redis()

    def pause_redis(self):
        """At the long pace, callers time out: Redis runs their commands later, and the replies are lost."""
        self._pause(self.fleet.redis_process, self.fleet.pace.pick(0.2, 12))

    def _pause(self, process, seconds):
        process.send_signal(signal.SIGSTOP)
        # The sleep is the fault.
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)

    def run(self, kinds, count, seed):
        order = random.Random(seed)
        faults = (kinds * count)[:count]
        order.shuffle(faults)
        with Stream(self.fleet, [*STEADY, *MORTAL, "alpha"], seed=seed) as self.stream:
            for fault in faults:
                self.stream.wait_for(order.randint(1, 6))
                print(f"{time.time():.3f} {fault.__name__}")
                fault()
        return self.stream.outcomes()


class ReplicatedStorm(Storm):
    def __init__(self, fleet):
        super().__init__(fleet)
        self.servers = fleet.replicated

    def kill_replica(self):
        self.servers.replica.kill()
        self.servers.rejoin()
        self.fleet.settle()

    def cut_connections(self):
        for type in ("normal", "pubsub"):
            self.servers.primary.client.client_kill_filter(_type=type, user="fleetprof")

    def refuse_writes(self):
        self.servers.primary.client.config_set("min-replicas-to-write", 2)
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


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("seed", "count"), RUNS)
def test_with_failovers_every_id_that_the_replica_had_ends_and_none_is_captured_twice(seed, count, figure):
    # One Sentinel, since an election would take seconds. test_failover.py has three.
    with ReplicatedService(Pace(is_long=False), sentinels=1, down_after=1) as fleet:
        storm = ReplicatedStorm(fleet.start())
        kinds = [storm.kill_worker, storm.stop_worker, storm.pause_worker, storm.kill_api]
        kinds += [storm.kill_agents, storm.kill_real_agent, storm.kill_replica, storm.cut_connections]
        kinds += [storm.refuse_writes, storm.kill_primary, storm.hang_primary, storm.switch_over]
        assert count >= len(kinds)
        counts = storm.run(kinds, count, seed)

    assert counts["finished"] > counts["failed"] + counts["lost"]
    figure(
        f"{count} faults and failovers, with seed {seed}",
        f"{counts['finished']:,} ids finish, {counts['failed']} fail with their agent, and {counts['lost']} "
        "that the replica lacked are lost. None is captured twice",
    )


@pytest.mark.ci
def test_on_one_redis_every_accepted_id_gets_its_own_result_once(pace, figure):
    with FaultyService(pace) as fleet:
        storm = Storm(fleet.start())
        kinds = [storm.kill_worker, storm.stop_worker, storm.pause_worker, storm.kill_api]
        kinds += [storm.kill_redis, storm.pause_redis]
        count = len(kinds) * pace.pick(1, 5)
        counts = storm.run(kinds, count, seed=9)

    assert counts["finished"] == len(storm.stream.accepted)
    fault = f"{count} kills, stops and pauses of workers, the API and Redis"
    figure(fault, f"All {counts['finished']:,} accepted ids finished, each captured once")
