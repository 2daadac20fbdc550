import asyncio

import pytest

from fleetprof import FleetprofError
from fleetprof.store import keys
from fleetprof.store.connection import Database, connect
from fleetprof.store.worker_store import WorkerStore
from support.redis_servers import OTHER_ENGINES, Replicated
from support.waiting import wait_for


@pytest.fixture(params=[None, *(pytest.param(name, marks=pytest.mark.long) for name in OTHER_ENGINES)])
def replicated(request, processes, tmp_path):
    started = Replicated(processes, tmp_path, sentinels=1, engine=request.param)
    yield started
    started.close()


def test_both_sides_leave_a_replaced_primary_that_still_accepts_writes(replicated):
    with asyncio.Runner() as loop, connect(replicated.url) as connection:
        api, worker = Database(replicated.url), WorkerStore(connection, "w", 60)

        def write_at_once():
            async def write():
                await api.check()
                # More than the pool holds, so that all of its connections are open.
                await asyncio.gather(*(api.command("INCR", "fleetprof:count") for _ in range(100)))

            loop.run(write())
            worker.follow_primary()
            worker.mark_full()

        for url, words in (
            (replicated.url.replace("=watch", "=wrong"), "A Sentinel refused the password"),
            (replicated.url.replace("/profiles", "/other"), "No Sentinel names"),
            (replicated.url.replace("a%2Fpassword", "wrong"), "Redis refused the password"),
            (f"redis://:watch@127.0.0.1:{replicated.sentinels[0].port}", "redis.sentinel://"),
        ):
            with pytest.raises(FleetprofError, match=words), connect(url) as wrong:
                WorkerStore(wrong, "w", 1).check()

        write_at_once()
        wait_for(worker.is_replicated, "the replica to catch up")
        replicated.switch_over()
        replicated.wait_for_promotion()
        old, new = replicated.replica.client, replicated.primary.client
        for server in (old, new):
            server.delete(keys.WORKER_FULL)
        write_at_once()
        assert (old.get("fleetprof:count"), new.get("fleetprof:count")) == (b"100", b"200")
        assert (old.exists(keys.WORKER_FULL), new.exists(keys.WORKER_FULL)) == (0, 1)
        assert not worker.is_replicated()

        replicated.sentinels[0].kill()
        write_at_once()
        assert new.get("fleetprof:count") == b"300"
        loop.run(api.close())
