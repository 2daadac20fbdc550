"""Redis servers on loopback ports: each engine that we support, alone or replicated under Sentinel."""

import os
import shutil
import signal
import socket
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.processes import require
from support.waiting import wait_for

_TOOLS = Path(__file__).parents[2] / ".tools"
# `./run test` installs these. Setting TEST_REDIS_ENGINE to one of them runs any test on it.
OTHER_ENGINES = {"redis-6.2": "redis-6.2/bin/redis-server", "valkey": "valkey/bin/valkey-server"}
ENGINES = ("system", *OTHER_ENGINES)
# The rights that docs/operating.md lists.
RIGHTS = "+@all -@admin ~fleetprof:* ~rq:* resetchannels &fleetprof:*"


def redis_program(engine=None):
    engine = engine or os.environ.get("TEST_REDIS_ENGINE", "system")
    if engine == "system":
        return require(shutil.which("redis-server") or shutil.which("valkey-server"), "Redis on PATH")
    return require(shutil.which(_TOOLS / OTHER_ENGINES[engine]), engine)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, processes, folder, *lines, engine=None, is_sentinel=False, password=None):
        """`lines` go into its configuration file, which it rewrites when Sentinel changes its role."""
        self._processes, self.folder, self.port = processes, folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._argv = [redis_program(engine), folder / "redis.conf", *(["--sentinel"] if is_sentinel else [])]
        folder.mkdir(exist_ok=True)
        own = [f"port {self.port}", "bind 127.0.0.1", f"dir {folder}"]
        own += [] if is_sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        own += [f"requirepass {password}"] if password else []
        (folder / "redis.conf").write_text("\n".join([*own, *lines, ""]))
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password,
            protocol=2,
            retry=Retry(NoBackoff(), 1),
            socket_timeout=30,
        )
        self.start()

    def start(self, *flags):
        with open(self.folder / "log", "ab") as log:
            self.process = self._processes.start([*self._argv, *flags], stdout=log, stderr=log)
        wait_for(self._answers, "Redis", pause=0.005)

    def kill(self):
        self._processes.end(self.process)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as probe:
            # It listens before it has read its files, and answers only then.
            probe.sendall(b"PING\r\n")
            return bool(probe.recv(100))
        return False

    def replication(self):
        with suppress(redis.RedisError):
            return self.client.info("replication")
        return {}

    def follows(self, primary):
        found = self.replication()
        return (found.get("master_port"), found.get("master_link_status")) == (primary.port, "up")


class Replicated:
    """A primary, a replica and their Sentinels, each with a password. fleetprof has an ACL user."""

    NAME = "profiles"

    def __init__(self, processes, folder, *, sentinels=3, down_after=5.0, engine=None):
        def server(name, *lines):
            lines += ("appendonly yes", "masterauth root", f"user fleetprof on >a/password {RIGHTS}")
            return RedisServer(processes, folder / name, *lines, engine=engine, password="root")

        self.primary = server("one")
        self.replica = server("two", f"replicaof 127.0.0.1 {self.primary.port}")
        wait_for(lambda: self.replica.follows(self.primary), "the replica")
        settings = {
            "monitor": f"127.0.0.1 {self.primary.port} {sentinels // 2 + 1}",
            "auth-pass": "root",
            "down-after-milliseconds": int(down_after * 1000),
            # After a split vote, the next election is held twice this long later.
            "failover-timeout": 3000,
        }
        lines = [f"sentinel {name} {self.NAME} {value}" for name, value in settings.items()]
        self.sentinels = [
            RedisServer(
                processes, folder / f"sentinel-{n}", *lines, engine=engine, is_sentinel=True, password="watch"
            )
            for n in range(sentinels)
        ]
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://fleetprof:a%2Fpassword@{hosts}/{self.NAME}?sentinel_password=watch"
        self.settle()

    def _named_port(self):
        """The primary's port, if all Sentinels agree on it and could fail over."""
        ports = set()
        for sentinel in self.sentinels:
            state = sentinel.client.sentinel_master(self.NAME)
            knows_the_others = state["num-other-sentinels"] == len(self.sentinels) - 1
            ports.add(state["port"] if state["flags"] == "master" and knows_the_others else None)
        return ports.pop() if len(ports) == 1 else None

    def wait_for_promotion(self):
        wait_for(lambda: self._named_port() == self.replica.port, "the Sentinels to promote the replica", 120)
        self.primary, self.replica = self.replica, self.primary

    def kill_primary(self):
        self.primary.kill()

    def hang_primary(self):
        self.primary.process.send_signal(signal.SIGSTOP)

    def switch_over(self):
        """A planned failover. The old primary goes on accepting writes."""

        def has_begun():
            with suppress(redis.ResponseError):
                return self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", self.NAME)
            return False

        wait_for(has_begun, "a Sentinel to begin the failover", 120, pause=0.1)

    def rejoin(self):
        """Makes the former primary a replica now. The Sentinels would take ten seconds more."""
        if self.replica.process.poll() is None:
            self.replica.process.send_signal(signal.SIGCONT)
            self.replica.client.replicaof("127.0.0.1", self.primary.port)
            self.replica.client.config_rewrite()
        else:
            self.replica.start("--replicaof", "127.0.0.1", self.primary.port)

    def settle(self):
        """Waits until a failover would work."""

        def is_settled():
            port = self._named_port()
            if port == self.replica.port:
                self.primary, self.replica = self.replica, self.primary
            states = [sentinel.client.sentinel_slaves(self.NAME) for sentinel in self.sentinels]
            is_known = all([state["flags"] for state in each] == ["slave"] for each in states)
            return port and is_known and self.replica.follows(self.primary)

        wait_for(is_settled, "the replica and the Sentinels", 120, pause=0.05)

    def close(self):
        for server in (self.primary, self.replica, *self.sentinels):
            server.client.close()
