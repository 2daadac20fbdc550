"""A container's health check: exits 0 if a worker on this host has sent a recent heartbeat to Redis."""

import socket
from typing import Any

from rq.worker import Worker

from fleetprof.common.errors import FleetprofError
from fleetprof.runtime.settings import exit_with, load_settings
from fleetprof.store.connection import connect
from fleetprof.store.scripts import translated_errors
from fleetprof_workers.dispatcher.settings import WorkerSettings

PROGRAM = "fleetprof-worker's probe"


def main() -> None:
    connection: Any = connect(load_settings(WorkerSettings, PROGRAM).redis_url)
    try:
        with translated_errors():
            # A worker's key expires with its lease.
            hosts = {
                connection.hget(key, "hostname") for key in connection.smembers(Worker.redis_workers_keys)
            }
    except FleetprofError as error:
        exit_with(PROGRAM, str(error), 1)
    if socket.gethostname().encode() not in hosts:
        exit_with(PROGRAM, "No worker on this host has sent a recent heartbeat.", 1)


if __name__ == "__main__":
    main()
