"""A real service whose parts a test can start, stop or kill one by one."""

import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import redis

from fleetprof import AsyncClient, Client
from support.processes import Processes, clean_environment, read_line, script
from support.redis_servers import redis_program
from support.samplers import recorders_of, wait_until_sampling
from support.waiting import wait_for

ADMIN_TOKEN = "test-admin-token"
AGENT_TOKEN = "test-agent-token"
# An agent started with this prefix sees only the processes in its own PID namespace.
OWN_PID_NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


class Service:
    """`Service().start()` has Redis, an API, a worker, and the agent of node `alpha`."""

    def __init__(self):
        # A short path, because a Unix socket's path has a length limit.
        self.folder = Path(tempfile.mkdtemp(prefix="fp-"))
        self.processes = Processes()
        self.redis_url = f"unix://{self.folder}/redis.sock"
        self.redis = redis.Redis.from_url(self.redis_url, protocol=2)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.http_as(ADMIN_TOKEN)
        self.agents = {}

    def start(self, *api_flags, worker=True, agent=True):
        self.start_redis()
        self.start_api(*api_flags, wait=False)
        if worker:
            self.start_worker()
        if agent:
            self.start_agent("alpha", "--allow-memory", "--allow-locals", "--label", "env=test")
        wait_for(self.is_ready, "the API", 90)
        return self

    def spawn(self, name, argv, **options):
        with open(self.folder / f"{name}.log", "ab") as log:
            return self.processes.start(argv, stdout=log, stderr=log, **options)

    def log(self, name):
        """What `redis`, `api`, `worker` or a node's agent has written."""
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def start_redis(self, *flags, prefix=()):
        settings = ["--port", "0", "--unixsocket", self.folder / "redis.sock", "--dir", self.folder]
        self.redis_process = self.spawn(
            "redis", [*prefix, redis_program(), *settings, "--appendonly", "yes", "--save", "", *flags]
        )
        wait_for(self._redis_answers, "Redis")
        return self.redis_process

    def start_api(self, *flags, wait=True, env=None):
        tokens = {"FLEETPROF_ADMIN_TOKEN": ADMIN_TOKEN, "FLEETPROF_AGENT_TOKEN": AGENT_TOKEN}
        argv = [script("fleetprof-api"), "--redis-url", self.redis_url, "--port", self.port, *flags]
        self.api, self._api_flags = self.spawn("api", argv, env={**tokens, **(env or {})}), flags
        if wait:
            wait_for(self.is_ready, "the API", 90)
        return self.api

    def use_api(self, *flags):
        """Restarts the API with these flags, unless it has them already."""
        if flags != self._api_flags:
            self.processes.end(self.api)
            # Otherwise the new API would wait for the old one's lease to expire.
            self.redis.delete("fleetprof:upkeep")
            self.start_api(*flags)

    def start_worker(self, *flags):
        self.worker = self.spawn(
            "worker", [script("fleetprof-worker"), "--redis-url", self.redis_url, *flags]
        )
        return self.worker

    def start_agent(self, node_id, *flags, prefix=(), token=AGENT_TOKEN, wait=True):
        argv = [script("fleetprof-agent"), "--url", self.url, "--token", token, "--node-id", node_id, *flags]
        earlier = (self.node(node_id) or {}).get("instance") if node_id in self.agents else None
        self.agents[node_id] = self.spawn(
            node_id, [*prefix, *argv], env={"FLEETPROF_STATE_DIR": self.folder / "state"}
        )
        if wait:
            wait_for(
                lambda: (self.node(node_id) or {}).get("instance") not in (None, earlier),
                f"node {node_id}",
                90,
            )
        return self.agents[node_id]

    def start_simulated_agents(self, count, *flags, prefix=()):
        """Nodes sim-0, sim-1 and so on. `simulated_agents.py --help` has the flags."""
        program = [sys.executable, "-P", Path(__file__).with_name("simulated_agents.py")]
        argv = [*prefix, *program, "--url", self.url, "--token", AGENT_TOKEN, "--count", count, *flags]
        with open(self.folder / "simulated.log", "ab") as log:
            process = self.processes.start(argv, stdout=subprocess.PIPE, stderr=log, bufsize=0)
        read_line(process, 90)
        return process

    def node(self, node_id):
        with suppress(httpx.TransportError):
            return next(
                iter(self.http.get("/nodes", params={"node_id": node_id}).json().get("items", [])), None
            )
        return None

    def is_sampling(self, pid):
        return bool(recorders_of(pid))

    def wait_for_samples(self, pid):
        """Waits until a `wall` capture of that process has samples, so that stopping it gives a result."""
        wait_until_sampling(pid)

    def is_ready(self):
        assert self.api.poll() is None, self.log("api")
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.url}/readyz").is_success
        return False

    def _redis_answers(self):
        with suppress(redis.ConnectionError):
            return self.redis.ping()
        return False

    def http_as(self, token):
        """Paths are under /api/v1. For others, give a whole URL."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=90, trust_env=False, verify=False
        )

    def new_token(self, name, role, **limits):
        return (
            self.http.post("/tokens", json={"name": name, "role": role, **limits})
            .raise_for_status()
            .json()["token"]
        )

    def client(self, token=ADMIN_TOKEN, **options):
        return Client(self.url, token, **options)

    def async_client(self, token=ADMIN_TOKEN):
        return AsyncClient(self.url, token)

    def submit(self, collection="profiles", **body):
        """Returns the new id."""
        reply = self.http.post(f"/{collection}", json=body)
        assert reply.status_code == 202, reply.text
        return reply.json()["profiling_id" if collection == "profiles" else "batch_id"]

    def final(self, id, collection="profiles"):
        record = self.http.get(f"/{collection}/{id}", params={"wait": 80}).raise_for_status().json()
        assert record["finished_at"], record
        return record

    def capture(self, collection="profiles", **body):
        """Submits, waits, and returns the final record."""
        return self.final(self.submit(collection, **body), collection)

    def summary(self, id, collection="profiles", **params):
        reply = self.http.get(f"/{collection}/{id}/result", params=params)
        assert reply.is_success, reply.text
        return reply.json()

    @property
    def environment(self):
        return {"FLEETPROF_URL": self.url, "FLEETPROF_TOKEN": ADMIN_TOKEN}

    def cli(self, *arguments, env=None, **options):
        return run_cli(*arguments, env={**self.environment, **(env or {})}, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.redis.close()
        self.processes.close()
        shutil.rmtree(self.folder)


def run_cli(*arguments, env, **options):
    argv = [script("fleetprof"), *map(str, arguments)]
    done = subprocess.run(
        argv, env=clean_environment(**env), capture_output=True, text=True, timeout=150, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
