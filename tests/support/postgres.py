"""A throwaway PostgreSQL server on a loopback port."""

import signal
import subprocess
from contextlib import contextmanager, suppress

import psycopg

from support.ordinary import as_ordinary_user, world_writable_folder
from support.processes import Processes, require_program
from support.redis_servers import free_port
from support.waiting import wait_for

_INITDB = ("--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=postgres", "data")
_SETTINGS = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "autovacuum=off")


@contextmanager
def postgres():
    """Gives the server's URL. PostgreSQL refuses to run as root."""
    user, port = as_ordinary_user(), free_port()
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with world_writable_folder() as folder, Processes() as processes, open(folder / "log", "wb") as log:
        subprocess.run([*user, require_program("initdb"), *_INITDB], cwd=folder, stdout=log, check=True)
        argv = [*user, require_program("postgres"), "-D", "data", "-p", port]
        server = processes.start([*argv, *(f"--{each}" for each in _SETTINGS)], cwd=folder, stderr=log)

        def answers():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(psycopg.OperationalError), psycopg.connect(url):
                return True
            return False

        wait_for(answers, "PostgreSQL", pause=0.02)
        try:
            yield url
        finally:
            # SIGKILL would leave its shared memory behind.
            server.send_signal(signal.SIGQUIT)
            server.wait(30)
