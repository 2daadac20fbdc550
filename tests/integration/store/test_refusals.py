"""Each way in which a real Redis refuses us, on each engine, for the API's connection and the worker's."""

import asyncio
import os
import socket
from contextlib import aclosing, suppress

import pytest
import redis

from fleetprof import FleetprofError
from fleetprof.model.health import Vitals
from fleetprof.store import keys
from fleetprof.store.connection import Database, connect
from fleetprof.store.health import HealthStore, RedisInfo
from fleetprof.store.scripts import translated_errors
from fleetprof.store.worker_store import WorkerStore
from support.redis_servers import OTHER_ENGINES, RIGHTS, RedisServer, free_port
from support.waiting import wait_for


@pytest.fixture(params=["system", *(pytest.param(name, marks=pytest.mark.long) for name in OTHER_ENGINES)])
def server(request, processes, tmp_path):
    started = RedisServer(processes, tmp_path / "redis", engine=request.param)
    yield started
    started.client.close()


def with_database(url, use):
    async def run():
        database = Database(url)
        try:
            return await use(database)
        finally:
            await database.close()

    return asyncio.run(run())


def refusal(call):
    with pytest.raises(FleetprofError) as raised:
        call()
    return raised.value


def transact(connection):
    """As RQ does. redis-py rewrites the text of an error in a pipeline."""
    with translated_errors(), connection.pipeline() as pipeline:
        pipeline.set(keys.WORKER_FULL, 1).execute()


def assert_unavailable(url, words, *, in_scripts=True):
    with connect(url) as connection:
        worker = WorkerStore(connection, "w", 1)
        calls = [lambda: with_database(url, Database.check), worker.check, lambda: transact(connection)]
        if in_scripts:
            calls += [lambda: with_database(url, lambda api: HealthStore(api).report_api("a", Vitals()))]
            calls += [worker.mark_full]
        for error in map(refusal, calls):
            assert (error.code, words in error.detail) == ("store_unavailable", True), error


def test_a_refusal_by_our_script_keeps_its_code(server):
    error = refusal(
        lambda: with_database(server.url, lambda api: api.run("require_captures_on", captures_off=1))
    )
    assert error.code == "captures_disabled"
    error = refusal(lambda: with_database(server.url, lambda api: api.run("submit", id="x", max_queued=0)))
    assert (error.code, "Its limit is 0 captures" in error.detail) == ("overloaded", True)
    server.client.set(keys.FORMAT, 99)
    error = refusal(lambda: with_database(server.url, lambda api: api.run("nodes")))
    assert (error.code, "99" in error.detail) == ("unsupported_data", True)


def test_a_replica(server):
    server.client.replicaof("127.0.0.1", free_port())
    assert_unavailable(server.url, "is a replica, so")
    server.client.config_set("replica-serve-stale-data", "no")
    assert_unavailable(server.url, "is a replica")


def test_too_few_replicas(server):
    server.client.config_set("min-replicas-to-write", 1)
    # Redis 6.2 doesn't apply the setting inside scripts.
    in_scripts = not server.client.info()["redis_version"].startswith("6.")
    assert_unavailable(server.url, "min-replicas-to-write", in_scripts=in_scripts)


def test_a_snapshot_that_failed(server):
    (server.folder / "dump.rdb").mkdir()
    server.client.bgsave()
    wait_for(lambda: with_database(server.url, lambda api: HealthStore(api).info()).save_failed, "a failure")
    server.client.config_set("save", "3600 1")
    assert_unavailable(server.url, "can't save to its disk")


def test_a_long_script(server):
    server.client.config_set("lua-time-limit", 1)

    def is_busy():
        with suppress(redis.ResponseError):
            return not server.client.ping()
        return True

    with socket.create_connection(("127.0.0.1", server.port)) as other:
        other.sendall(b'EVAL "while true do end" 0\r\n')
        wait_for(is_busy, "the script to run")
        assert_unavailable(server.url, "busy with a long script")


def test_loading(server):
    # While it loads, Redis answers after each 2 MB.
    server.client.mset({str(number): os.urandom(2**20) for number in range(40)})
    server.client.save()
    server.kill()
    server.start("--key-load-delay", 30_000)
    assert_unavailable(server.url, "loading")


def test_a_full_redis_still_counts_as_ready(server):
    """Deleting and cancelling still work, and they are the way out."""
    server.client.config_set("maxmemory", 1)
    with_database(server.url, Database.check)
    request = {"id": "x", "max_queued": 9}
    error = refusal(lambda: with_database(server.url, lambda api: api.run("submit", **request)))
    assert (error.code, "maxmemory" in error.detail) == ("overloaded", True)
    assert refusal(lambda: transact(server.client)).code == "overloaded"


def test_an_acl(server):
    url = server.url.replace("//", "//app:secret@")
    server.client.execute_command("ACL", "SETUSER", "app", "on", ">secret", *RIGHTS.split(), "-info")
    with_database(url, Database.check)
    assert with_database(url, lambda api: HealthStore(api).info()) == RedisInfo()
    assert_unavailable(url.replace("secret", "wrong"), "refused the password")
    for rights in (["-@write"], ["+@write", "resetkeys", "~other:*"]):
        server.client.execute_command("ACL", "SETUSER", "app", *rights)
        assert_unavailable(url, "ACL forbids")


def test_a_wrong_database(server):
    assert_unavailable(f"{server.url}/99", "no database with that number")


def test_a_subscription_ends_when_its_server_is_no_longer_the_primary(server):
    async def subscribe(database):
        async with aclosing(database.subscribe(keys.FINAL_CHANNEL)) as messages:
            assert await anext(messages) is None
            server.client.publish(keys.FINAL_CHANNEL, "an id")
            assert await anext(messages) == "an id"
            server.client.replicaof("127.0.0.1", free_port())
            with pytest.raises(FleetprofError, match="is a replica"):
                await database.check()
            return [message async for message in messages]

    assert with_database(server.url, subscribe) == []
