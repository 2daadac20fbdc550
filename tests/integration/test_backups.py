"""Runs the commands under "Backups" in docs/operating.md, as they are written there."""

import os
import shlex
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from fleetprof.api.auth.callers import FIRST_TOKENS
from support import deployments
from support.containers import ROOT, Host
from support.manual import code_blocks
from support.networks import two_hosts
from support.processes import Processes, clean_environment, require_program, require_root
from support.redis_servers import ENGINES, RIGHTS, RedisServer, free_port, redis_program
from support.waiting import wait_for

pytestmark = pytest.mark.ci

IN_COMPOSE, IN_KUBERNETES, BACK_UP, RESTORE, ACL_USER, BACK_UP_OWN, RESTORE_OWN = code_blocks("Backups")


def shell(commands, folder, **variables):
    return subprocess.run(["sh", "-c", commands], cwd=folder, env=clean_environment(**variables)).returncode


@pytest.fixture
def secrets(tmp_path):
    require_program("openssl")
    require_program("redis-cli")
    subprocess.run([ROOT / "deploy" / "make-secrets", tmp_path / "secrets"], check=True)
    return tmp_path / "secrets"


@pytest.mark.parametrize("platform", ["compose", "kubernetes"])
def test_in_our_deployments(platform, secrets, tmp_path):
    require_root()
    token = (secrets / "admin-token").read_text()
    if platform == "compose":
        names = ("REDIS_PASSWORD", "ADMIN_TOKEN", "AGENT_TOKEN")
        values = {
            f"FLEETPROF_{name}": (secrets / name.lower().replace("_", "-")).read_text() for name in names
        }
        containers, url = deployments.from_compose(values), "http://127.0.0.1:8470"
        define, program, arguments = IN_COMPOSE, "docker", "compose exec -T redis"
    else:
        containers, url = deployments.from_kubernetes(secrets), "https://localhost:8470"
        define, program, arguments = IN_KUBERNETES, "kubectl", "-n fleetprof exec -i fleetprof-redis-0 --"

    http = httpx.Client(
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=secrets / "ca.crt"),
        base_url=f"{url}/api/v1",
        trust_env=False,
    )
    with two_hosts(), Processes() as processes, http:
        host = Host(tmp_path, processes, ["redis", "fleetprof-redis"])
        inside = host.hold(containers["redis"])
        # There is no engine, so this function enters the container.
        enter = f'{program}() {{ shift {len(arguments.split())}; {shlex.join(inside)} "$@"; }}\n'
        assert f"{program} {arguments} " in define

        def run(commands):
            return shell(enter + define + commands, tmp_path)

        def start_redis():
            return processes.start([*inside, *containers["redis"].command])

        def tokens():
            with suppress(httpx.HTTPError):
                return {each["name"] for each in http.get("/tokens").raise_for_status().json()["items"]}
            return None

        redis = start_redis()
        host.start("api", containers["api"])
        wait_for(tokens, "the API", 90)
        http.post("/tokens", json={"name": "before", "role": "read"}).raise_for_status()
        assert run(BACK_UP) == 0
        http.post("/tokens", json={"name": "after", "role": "read"}).raise_for_status()
        backup = tmp_path / "backup.rdb"
        whole = backup.read_bytes()
        assert backup.stat().st_mode & 0o077 == 0

        for content, works, expected in (
            (whole[:-20], False, {"before", "after"}),
            (whole, True, {"before"}),
        ):
            backup.write_bytes(content)
            assert (run(RESTORE) == 0) == works
            redis.terminate()
            redis.wait(60)
            redis = start_redis()
            assert wait_for(tokens, "Redis to restart") - FIRST_TOKENS.keys() == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_with_tls_and_an_acl(engine, secrets, own_service, tmp_path):
    service, port = own_service, free_port()
    lines = [f"tls-port {port}", f"tls-cert-file {secrets}/api.crt", f"tls-key-file {secrets}/api.key"]
    lines += ["tls-auth-clients no", "appendonly yes", f"user app on >secret {RIGHTS}", ACL_USER]
    server = RedisServer(service.processes, tmp_path / "redis", *lines, engine=engine, password="root")
    service.redis_url = f"rediss://app:secret@localhost:{port}?ssl_ca_certs={secrets}/ca.crt"
    service.start_worker()
    service.start_api()
    service.start_simulated_agents(1)
    before = service.capture(pid=1, duration=0.1)["profiling_id"]
    summary = service.summary(before)
    assert shell(BACK_UP_OWN, secrets, HOST="localhost", PORT=str(port), PASSWORD="PASSWORD") == 0
    after = service.capture(pid=2, duration=0.1)["profiling_id"]

    server.kill()
    assert shell(tools_of(engine) + RESTORE_OWN, server.folder, BACKUP=str(secrets / "backup.rdb")) == 0
    # The second start shows that the restored data and later writes both last.
    for _ in range(2):
        server.start()
        wait_for(service.is_ready, "the API")
        assert service.summary(before) == summary
        assert service.http.get(f"/profiles/{after}").status_code == 404
        before = service.capture(pid=3, duration=0.1)["profiling_id"]
        summary = service.summary(before)
        server.kill()


def tools_of(engine):
    """Only an engine's own checker can read its files."""
    server = redis_program(engine)
    return f"PATH={shlex.quote(os.path.dirname(server))}:$PATH\n"
