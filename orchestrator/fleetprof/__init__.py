"""On-demand profiling for fleets of Python processes.

The names in `__all__` are public. Every other module is internal, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fleetprof._version import __version__

if TYPE_CHECKING:
    from fleetprof.client.clients import AsyncClient, Client
    from fleetprof.client.jobs import AsyncBatch, AsyncJob, Batch, Job
    from fleetprof.common.errors import (
        AccessDenied,
        FleetprofError,
        ProfilingFailed,
        RequestRefused,
        ServiceUnavailable,
        WaitTimeout,
    )
    from fleetprof.lag import watch_lag
    from fleetprof.model.diff import Diff
    from fleetprof.model.nodes import Node, Process
    from fleetprof.model.records import BatchRecord, Page, ProfileRecord
    from fleetprof.model.summary import Summary

__all__ = [
    "AccessDenied",
    "AsyncBatch",
    "AsyncClient",
    "AsyncJob",
    "Batch",
    "BatchRecord",
    "Client",
    "Diff",
    "FleetprofError",
    "Job",
    "Node",
    "Page",
    "Process",
    "ProfileRecord",
    "ProfilingFailed",
    "RequestRefused",
    "ServiceUnavailable",
    "Summary",
    "WaitTimeout",
    "__version__",
    "watch_lag",
]

# Loaded on first use, since the agent and its children import this package too and must stay small.
_MODULES = {
    "client.clients": ("AsyncClient", "Client"),
    "client.jobs": ("AsyncBatch", "AsyncJob", "Batch", "Job"),
    "common.errors": (
        "AccessDenied",
        "FleetprofError",
        "ProfilingFailed",
        "RequestRefused",
        "ServiceUnavailable",
        "WaitTimeout",
    ),
    "lag": ("watch_lag",),
    "model.diff": ("Diff",),
    "model.nodes": ("Node", "Process"),
    "model.records": ("BatchRecord", "Page", "ProfileRecord"),
    "model.summary": ("Summary",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
