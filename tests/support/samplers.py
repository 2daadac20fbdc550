"""Finding the processes that sample a target."""

from contextlib import suppress

import psutil

from fleetprof.common.linux import READER_NAME
from fleetprof_workers.probe.linux import procfs
from support.processes import process_name
from support.waiting import wait_for


def samplers_of(pid):
    """Every reader of ours that samples this pid and every py-spy that names it, whoever its parent is."""
    found = []
    for other in procfs.pids():
        name = process_name(other)
        is_py_spy = name == "py-spy" and procfs.arguments(other)[2:4] == ["--pid", str(pid)]
        with suppress(psutil.Error):
            if (is_py_spy or name == f"{READER_NAME}{pid}") and psutil.Process(other).status() != "zombie":
                found.append(psutil.Process(other))
    return found


def recorders_of(pid):
    """Those that have begun to record. py-spy's third thread comes with its SIGINT handler."""
    found = []
    for sampler in samplers_of(pid):
        with suppress(psutil.Error):
            if sampler.name() != "py-spy" or ("record" in sampler.cmdline() and sampler.num_threads() >= 3):
                found.append(sampler)
    return found


def wait_until_sampling(pid, ticks=5):
    """Gives the process that records `pid`, after so many more ticks. It sleeps once for each."""
    first_counts = {}

    def recorder():
        for sampler in recorders_of(pid):
            with suppress(psutil.Error):
                count = sum(sampler.num_ctx_switches())
                if count - first_counts.setdefault(sampler, count) >= ticks:
                    return sampler
        return None

    return wait_for(recorder, f"pid {pid} to be sampled", pause=0.03)


def wait_for_cpu_samples(pid, cpu_seconds=0.3):
    """For a busy target. Ticks alone promise no CPU sample: at each of them it may be waiting for a core."""
    wait_until_sampling(pid, 20)
    enough = procfs.cpu_seconds(pid) + cpu_seconds
    wait_for(lambda: procfs.cpu_seconds(pid) > enough, f"pid {pid} to run while it is sampled")


def assert_left_running(pid):
    """For a busy target."""
    wait_for(lambda: not samplers_of(pid), "its samplers to end", pause=0.002)
    for tid in procfs.thread_ids(pid):
        status = procfs.status(pid, tid)
        assert status["TracerPid"] == "0"
        assert status["State"][0] in "RS"
    before = procfs.cpu_seconds(pid)
    wait_for(lambda: procfs.cpu_seconds(pid) > before, "the target to run on", pause=0.002)
