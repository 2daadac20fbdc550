import sys
from pathlib import Path

import psutil
import pytest

from support.processes import require_program, require_root, script
from support.service import ADMIN_TOKEN, OWN_PID_NAMESPACE
from support.waiting import wait_for

_IN_A_CONTAINER = 'ip link set lo up; mount --bind "$1" /etc/resolv.conf; shift; exec "$@"'
_WITH_A_SILENT_NAME_SERVER = """
import os, socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
server.set_inheritable(True)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.ci
def test_as_pid_1_it_stops_while_a_name_lookup_hangs(processes, tmp_path):
    require_root()
    require_program("ip")
    (resolver := tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    container = [*OWN_PID_NAMESPACE, "--mount", "--net", "sh", "-ec", _IN_A_CONTAINER, "sh", resolver]
    command = [script("fleetprof-api"), "--redis-url", "redis://redis.test"]
    outer = processes.start(
        [*container, sys.executable, "-c", _WITH_A_SILENT_NAME_SERVER, *command],
        env={"FLEETPROF_ADMIN_TOKEN": ADMIN_TOKEN},
    )
    (api,) = wait_for(psutil.Process(outer.pid).children, "the API")
    # A header, the name server's socket, and that of a lookup.
    wait_for(lambda: len(Path(f"/proc/{api.pid}/net/udp").read_text().splitlines()) > 2, "a lookup", 60)
    api.terminate()

    assert outer.wait(40) == 0
