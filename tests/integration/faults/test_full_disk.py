import pytest

from support.disks import SmallDisk
from support.faulty import FaultyService, Pace
from support.problems import assert_problem
from support.waiting import wait_for


@pytest.mark.ci
def test_when_the_disk_of_redis_is_full_everything_says_so_and_nothing_is_lost(tmp_path, figure):
    with FaultyService(Pace(is_long=True)) as fleet:
        disk = SmallDisk(fleet.processes, tmp_path, 8)
        fleet.start_redis("--dir", disk.folder, prefix=disk.prefix)
        fleet.start_worker()
        fleet.start_api()
        fleet.start_simulated_agents(1)
        earlier = fleet.capture(node_id="sim-0", pid=1, duration=0.1)
        ongoing = fleet.submit(node_id="sim-0", pid=2, duration=8)
        disk.fill()
        wait_for(lambda: not fleet.is_ready(), "Redis to fail a write")

        def assert_blames_the_disk():
            assert_problem(fleet.http.get(f"{fleet.url}/readyz"), 503, "store_unavailable", "disk is full")
            assert_problem(
                fleet.http.post("/profiles", json={"pid": 1}), 503, "store_unavailable", "disk is full"
            )
            health = fleet.http.get("/health").json()
            (problem,) = health["problems"]
            assert (health["status"], "disk is full" in problem["detail"]) == ("error", True)

        assert_blames_the_disk()
        assert fleet.summary(earlier["profiling_id"])["top"][0]["function"] == "hot"
        silent = {"status": "silent"}
        wait_for(lambda: fleet.http.get("/workers", params=silent).json()["items"], "silence", pause=0.5)
        assert_blames_the_disk()
        assert "disk is full" in fleet.http.get("/workers").json()["warnings"][0]["detail"]
        assert "disk is full" in fleet.cli("health").stdout

        disk.free()
        wait_for(fleet.is_ready, "Redis to recover")
        assert (fleet.final(ongoing)["status"], fleet.simulated_starts()[ongoing]) == ("finished", 1)
        fleet.assert_no_crash()
    figure(
        "Redis's disk is full", "503 and `health` name the disk. Accepted captures finish once there is space"
    )
