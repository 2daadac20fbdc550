import socket
import subprocess

import pytest

from support.problems import assert_problem
from support.processes import clean_environment, script


def refusal(program, *flags, **env):
    argv = [script(program), *map(str, flags)]
    done = subprocess.run(argv, env=clean_environment(**env), capture_output=True, text=True, timeout=60)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


@pytest.mark.long
def test_an_api_without_a_token_or_a_port_does_not_start(own_service):
    own_service.start_redis()
    status, message = refusal("fleetprof-api", "--port", 0, FLEETPROF_REDIS_URL=own_service.redis_url)
    assert (status, "FLEETPROF_ADMIN_TOKEN" in message) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, message = refusal(
            "fleetprof-api", "--redis-url", own_service.redis_url, "--port", taken.getsockname()[1]
        )
    assert (status, "already in use" in message) == (2, True)


def test_an_agent_with_a_wrong_token_exits(service):
    status, message = refusal(
        "fleetprof-agent", "--url", service.url, "--token", "wrong", "--node-id", "never"
    )
    assert (status, "unauthorized" in message) == (3, True)


@pytest.mark.ci
def test_captures_can_be_off_from_the_start(own_service):
    service = own_service.start("--disable-captures", worker=False, agent=False)
    assert_problem(
        service.http.post("/profiles", json={"pid": 1}), 403, "captures_disabled", "--disable-captures"
    )
    assert_problem(service.http.put("/captures", json={"enabled": True}), 403, "captures_disabled")
