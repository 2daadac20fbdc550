"""`fleetprof-worker`."""

from fleetprof.common.errors import FleetprofError
from fleetprof.common.open_files import raise_open_file_limit
from fleetprof.runtime.settings import exit_with, load_settings
from fleetprof_workers.dispatcher.settings import WorkerSettings
from fleetprof_workers.dispatcher.worker import CaptureWorker

PROGRAM = "fleetprof-worker"


def main() -> None:
    settings = load_settings(WorkerSettings, PROGRAM)
    raise_open_file_limit()
    try:
        CaptureWorker(settings).work()
    except FleetprofError as error:
        exit_with(PROGRAM, str(error), 2)
