import json
import subprocess
import uuid

import pytest

from support.cli import call_cli
from support.processes import Processes, require_program
from support.service import ADMIN_TOKEN
from support.webshop import loaded_gunicorn


@pytest.fixture(scope="module")
def worker():
    with Processes() as processes, loaded_gunicorn(processes, 1) as pids:
        yield pids[0]


def test_with_curl(service, worker):
    def curl(path, *flags):
        argv = [
            require_program("curl"),
            "-sSf",
            "--noproxy",
            "*",
            "-H",
            f"Authorization: Bearer {ADMIN_TOKEN}",
        ]
        return json.loads(subprocess.check_output([*argv, *flags, f"{service.url}/api/v1{path}"]))

    record = curl("/profiles", "-d", json.dumps({"pid": worker, "duration": 1}))
    assert not record["has_result"]
    assert curl(f"/profiles/{record['profiling_id']}?wait=60")["status"] == "finished"
    assert curl(f"/profiles/{record['profiling_id']}/result")["top"][0]["function"] == "rank_products"


def test_with_the_client(service, worker):
    with service.client() as client:
        job = client.submit("cpu", pid=worker, duration=1)
        assert not job.has_result
        assert job.wait(timeout=60).summary().top[0].function == "rank_products"
        assert job.record.process.labels["role"] == "gunicorn-worker"


def test_with_the_cli(service, worker):
    id = service.cli("cpu", "--pid", worker, "-d", "1s", "--no-wait").stdout.strip()
    assert uuid.UUID(id)
    shown = call_cli(service, "show", id).stdout
    assert "rank_products (targets/webshop.py:" in shown
    assert id in shown
