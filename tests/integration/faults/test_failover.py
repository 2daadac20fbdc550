"""Redis fails over under a stream of requests. fleetprof has its default settings."""

import select
import socket
import socketserver
import time
from contextlib import suppress

import pytest

from fleetprof.store import keys
from support.faulty import FaultyService, Pace, ReplicatedService, timestamp
from support.problems import assert_problem
from support.redis_servers import RedisServer
from support.serving import serving
from support.streams import Stream
from support.waiting import wait_for

pytestmark = pytest.mark.ci

NODES = [f"sim-{number}" for number in range(4)]
FAULTS = {
    "kill_primary": "The primary is killed",
    "hang_primary": "The primary hangs",
    "switch_over": "SENTINEL FAILOVER",
}


@pytest.fixture
def replicated():
    with ReplicatedService(Pace(is_long=True), down_after=5) as fleet:
        fleet.start(agent=False)
        fleet.start_worker()
        fleet.start_simulated_agents(len(NODES))
        yield fleet


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sentinel_failover_loses_no_id_that_the_replica_had(replicated, fault, figure):
    fleet, servers = replicated, replicated.replicated
    with Stream(fleet, NODES, pause=0.005) as stream:
        stream.wait_for(300)
        began = time.time()
        getattr(servers, fault)()
        had = stream.ids_in(servers.replica)
        servers.wait_for_promotion()
        earlier = {each.id for each in stream.accepted}
        first = wait_for(lambda: stream.ids_in(servers.primary) - earlier, "the new primary to serve", 60)
        stream.excuse_all_but(had)
        # The former primary stays as it is for a while, so nothing may depend on its return.
        stream.wait_for(300)
        fleet.final(stream.accepted[-1].id)
        servers.rejoin()
        fleet.settle()

    counts = stream.outcomes()
    assert counts["finished"] >= len(had) + 300
    served_at = min(timestamp(fleet.record(id), "finished") for id in first)
    outcome = f"{counts['finished']:,} ids finish once, and {counts['lost']} that the replica lacked are lost"
    figure(
        f"{FAULTS[fault]}, under Sentinel",
        f"{outcome}; a new capture has finished after",
        served_at - began,
        15,
    )


def test_a_result_that_only_the_old_primary_stored_is_fetched_again(replicated):
    fleet, servers = replicated, replicated.replicated
    id = fleet.submit(node_id="sim-0", pid=1, duration=2)
    wait_for(lambda: servers.replica.client.hget(keys.RECORD + id, "status") == b"running", "the replica")
    servers.replica.client.config_set("masterauth", "wrong")
    servers.primary.client.client_kill_filter(_type="replica")
    assert fleet.final(id)["status"] == "finished"
    # The workers have had several ticks in which to release the result.
    fleet.capture(node_id="sim-0", pid=2, duration=2)
    assert not fleet.is_released(id)

    servers.kill_primary()
    servers.wait_for_promotion()
    wait_for(fleet.is_ready, "the API")
    assert (fleet.final(id)["status"], fleet.simulated_starts()[id]) == ("finished", 1)


class Forwarder(socketserver.ThreadingTCPServer):
    """A managed Redis's address. New connections go to `port`, and open ones stay where they are."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as far:
            while True:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(2**16)):
                        return
                    (far if end is near else near).sendall(data)


def test_without_sentinel_the_parts_leave_a_demoted_primary(tmp_path, figure):
    with FaultyService(Pace(is_long=True)) as fleet:
        old = RedisServer(fleet.processes, tmp_path / "old")
        new = RedisServer(fleet.processes, tmp_path / "new", f"replicaof 127.0.0.1 {old.port}")
        with serving(Forwarder(old.port)) as address, old.client, new.client:
            fleet.redis_url = f"redis://127.0.0.1:{address.server_address[1]}"
            fleet.start_worker()
            fleet.start_api()
            fleet.start_simulated_agents(1)
            ongoing = fleet.submit(node_id="sim-0", pid=1, duration=300)
            wait_for(lambda: new.client.hget(keys.RECORD + ongoing, "status") == b"running", "the replica")

            new.client.replicaof("NO", "ONE")
            old.client.replicaof("127.0.0.1", new.port)
            assert_problem(fleet.http.get(f"{fleet.url}/readyz"), 503, "store_unavailable", "replica")
            address.port, moved_at = new.port, time.time()

            wait_for(fleet.is_ready, "the API")
            record = fleet.capture(node_id="sim-0", pid=2, duration=0.1)
            assert record["status"] == "finished"
            fleet.http.post(f"/profiles/{ongoing}/cancel").raise_for_status()
            assert (fleet.final(ongoing)["has_result"], fleet.simulated_starts()[ongoing]) == (True, 1)
            fleet.assert_no_crash()
    took = timestamp(record, "finished") - moved_at
    figure("Redis's address moves to a new primary", "A new capture has finished after", took, 15)
