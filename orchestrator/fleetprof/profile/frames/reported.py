"""A stored frame as a summary reports it."""

from fleetprof.model import summary
from fleetprof.profile.samples import StackFrame


def as_frame(frame: StackFrame | None) -> summary.Frame | None:
    return summary.Frame(**frame._asdict()) if frame else None
