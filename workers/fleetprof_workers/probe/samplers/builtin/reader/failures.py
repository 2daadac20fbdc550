"""The errors with which reading a process can fail, as messages to the agent."""

from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.samplers.builtin.reader.dump import NotStarted
from fleetprof_workers.probe.samplers.builtin.reader.messages import ReaderFailure

READ_ERRORS = (
    ProcessLookupError,
    FileNotFoundError,
    PermissionError,
    NotStarted,
    UnknownInterpreter,
    BadRead,
)


def failure_of(error: Exception) -> ReaderFailure:
    match error:
        case ProcessLookupError() | FileNotFoundError():
            return ReaderFailure(failure="exited", detail="has exited")
        case PermissionError():
            return ReaderFailure(failure="refused", detail="may not be read")
        case NotStarted():
            return ReaderFailure(failure="starting", detail="has no running interpreter")
        case UnknownInterpreter():
            return ReaderFailure(failure="unknown", detail=str(error))
    return ReaderFailure(failure="unreadable", detail=f"has interpreter state that can't be read ({error})")
