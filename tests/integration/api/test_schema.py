import re
import subprocess

from support.processes import script
from support.service import ADMIN_TOKEN


def test_schemathesis_finds_no_server_error(own_service, tmp_path):
    """No node can register with this token, so no pid or address that it makes up is ever used."""
    service = own_service.start("--start-timeout", "0.1", worker=False, agent=False)

    def fuzz(token, *which):
        flags = [
            "--checks",
            "not_a_server_error",
            "--phases",
            "coverage,fuzzing",
            "--max-examples",
            "15",
            "--seed",
            "1",
        ]
        argv = [script("schemathesis"), "run", f"{service.url}/api/v1/openapi.json", *flags, *which]
        argv += ["--header", f"Authorization: Bearer {token}", "--generation-database", "none"]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=170)
        assert done.returncode == 0, done.stdout[-6000:] + service.log("api")[-3000:]
        return int(re.search(r"Tested: (\d+)", done.stdout)[1])

    # The switch could turn captures off for the routes after it.
    assert fuzz(ADMIN_TOKEN, "--exclude-path", "/api/v1/captures") > 35
    assert "Traceback" not in service.log("api")
