import re
import subprocess

import pytest

from support.processes import script
from support.service import ADMIN_TOKEN


@pytest.mark.long
def test_schemathesis_finds_no_server_error(own_service, tmp_path):
    """An admin token can't register a node, so no pid or address that schemathesis invents is ever used."""
    service = own_service.start("--start-timeout", "0.1", worker=False, agent=False)
    argv = [script("schemathesis"), "run", f"{service.url}/api/v1/openapi.json"]
    argv += ["--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--checks", "not_a_server_error"]
    argv += [
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "15",
        "--seed",
        "1",
        "--generation-database",
        "none",
    ]
    # This route could turn captures off for the routes after it.
    argv += ["--exclude-path", "/api/v1/captures"]
    # This one would send a message to a URL that schemathesis has invented.
    argv += ["--exclude-path", "/api/v1/destinations/{name}/test"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout[-6000:] + service.log("api")[-3000:]
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) > 35
    assert "Traceback" not in service.log("api")
