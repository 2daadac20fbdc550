"""Our reader, used from the test's own process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess


def inspected(pid, cores=None):
    """The `InspectedProcess`, for a `with` block."""
    return closing(InspectedProcess(pid, procfs.stat(pid).start_ticks, cores))


def inspect_process(pid, use):
    """Calls `use` with the `InspectedProcess`, whose threads are listed."""

    def run():
        with closing(Cores()) as cores, inspected(pid, cores) as process:
            process.list_threads()
            use(process)

    # A reader changes how its thread is scheduled, and this one's children would inherit that.
    ThreadPoolExecutor().submit(run).result()
