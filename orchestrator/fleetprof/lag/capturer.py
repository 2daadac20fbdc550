"""Asking the service for a profile of this process, and collecting it."""

import hashlib
import logging
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from fleetprof.client.clients import Client
from fleetprof.client.jobs import Job
from fleetprof.common.errors import FleetprofError
from fleetprof.common.masking.text import mask_file, mask_symbol
from fleetprof.common.process_key import own_key
from fleetprof.common.text import printable, well_formed
from fleetprof.lag.files import save_and_rotate
from fleetprof.lag.options import LagOptions
from fleetprof.lag.stalls import LoopStall
from fleetprof.lag.watcher import Report
from fleetprof.model.codes import ErrorCode
from fleetprof.model.triggers import TriggerInfo, describe_lag

log = logging.getLogger("fleetprof.lag")

# A profile that starts much later would miss the stall.
_REQUEST_SECONDS = 10.0
_RESULT_SECONDS = 120.0


def capture_request(stall: LoopStall, options: LagOptions) -> dict[str, Any]:
    """The body of the request, without its kind. It also opts in to being attached to, for Yama."""
    if sys.platform != "linux":
        raise FleetprofError(ErrorCode.TARGET_NOT_ALLOWED, "Only processes on Linux can be profiled.")
    from fleetprof.common.linux import allow_profiling

    try:
        key = own_key()
    except OSError as error:
        detail = f"This process can't read its own /proc: {error}."
        raise FleetprofError(ErrorCode.NO_SUCH_PROCESS, detail) from error
    allow_profiling()
    return {
        "process_key": str(key),
        "duration": options.duration,
        "tags": {**options.tags, "trigger": "lag"},
        "trigger": _trigger(stall),
        "retention": {"group": _retention_group(), "keep": options.keep},
    }


def describe_stall(stall: LoopStall) -> str:
    return printable(describe_lag(TriggerInfo(**_trigger(stall))))


def _trigger(stall: LoopStall) -> dict[str, Any]:
    frames = [
        {
            "function": mask_symbol(well_formed(function))[:512],
            "file": mask_file(well_formed(file))[-1024:],
            "line": line,
        }
        for function, file, line in stall.frames
    ]
    return {"type": "lag", "reading": round(stall.late_seconds, 3), "frames": frames, "detail": stall.detail}


def _retention_group() -> str:
    """The retention group. An application's workers and restarts on one host share it."""
    # Unlike `orig_argv`, `argv` is the parent's in a worker that multiprocessing has spawned.
    command = sys.orig_argv if sys.argv[:1] == ["-c"] else sys.argv
    folder = ""
    with suppress(OSError):
        folder = os.getcwd()
    identity = ascii((socket.gethostname(), folder, command))
    return f"lag-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def reporter(options: LagOptions, url: str | None, token: str | None) -> Report:
    """Checks the settings without sending anything, and loads what the first request will need."""
    # A new client each time, so that a fork shares no connection, and a service that has moved is found.
    connect = partial(Client, url, token, timeout=_REQUEST_SECONDS, retry_for=_REQUEST_SECONDS)
    try:
        connect().close()
    except Exception as error:
        log.warning("fleetprof can't ask for lag profiles yet, and will only log stalls. %s", error)

    def report(stall: LoopStall, submitted: threading.Event) -> None:
        what = describe_stall(stall)
        try:
            with connect() as client:
                job = client.submit("wall", **capture_request(stall, options))
                context = {"profiling_id": job.profiling_id}
                log.warning("%s See `fleetprof show %s`.", what, job.profiling_id, extra=context)
                submitted.set()
                _collect(job, options, context)
        except FleetprofError as error:
            log.warning("%s No profile was taken: %s", what, printable(str(error)))

    return report


def _collect(job: Job, options: LagOptions, context: dict[str, str]) -> None:
    try:
        # A long poll's deep stack would make every sample of the application cost more.
        time.sleep(options.duration)
        job.wait(timeout=_RESULT_SECONDS)
        if options.directory:
            began = job.record.started_at or job.record.created_at
            path = save_and_rotate(options.directory, job.result("svg"), began, os.getpid(), options.keep)
            log.info("The lag profile is saved as %s.", path, extra=context)
    except (FleetprofError, OSError) as error:
        log.warning("Lag profile %s: %s", job.profiling_id, printable(str(error)), extra=context)
