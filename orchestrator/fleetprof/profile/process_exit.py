"""How a recorded process ended. As in model.py, this is stored data."""

from dataclasses import dataclass
from datetime import datetime

from fleetprof.profile.samples import StackFrame


@dataclass(kw_only=True)
class LastSeen:
    """The last sample that says what an ended process was doing. It need not be where the process died."""

    thread: str
    # Outermost first.
    frames: list[StackFrame]
    # None if the time of the end is unknown.
    seconds_before: float | None
    # For at least so long, each sample of the thread was in the same function of the application.
    stayed_seconds: float
    # It ran or woke up to the end, so those samples may be of many calls.
    kept_running: bool = False
    request: str = ""


@dataclass(kw_only=True)
class Exit:
    """How a recorded process ended. With neither a signal nor a code, the kernel didn't say."""

    time: datetime
    signal: str | None = None
    code: int | None = None
    # The kernel counted an OOM kill at that time, and the process got SIGKILL or its status is unknown.
    oom_killed: bool = False
    # That count was of more than the process's own cgroup.
    oom_inferred: bool = False
    # A gunicorn worker's timeout, if it had sent no heartbeat for longer than that.
    missed_timeout: float | None = None
    # Its only sign of trouble is that the thread in `last_seen` was stuck.
    was_stuck: bool = False
    # No agent was running. `time` is then the end of its recording.
    unwatched: bool = False
    # False if there was no sign of trouble.
    is_death: bool = True
    last_seen: LastSeen | None = None

    @property
    def was_abrupt(self) -> bool:
        """Python raises KeyboardInterrupt for SIGINT, and ends with that signal after the traceback.

        At its timeout, gunicorn first asks a worker to shut down, and kills it a second later.
        """
        return self.oom_killed or not (self.signal in (None, "SIGINT") or self.missed_timeout)

    @property
    def cause(self) -> str:
        """A phrase that can follow "it"."""
        how = f"was killed by {self.signal}" if self.signal else f"exited with code {self.code}"
        if self.signal is None and self.code is None:
            how = "ended during a restart of the agent" if self.unwatched else "ended with an unknown status"
        if self.oom_killed:
            return f"{how}{', likely from' if self.oom_inferred else ' as the kernel counted'} an OOM kill"
        timeout = self.missed_timeout
        return f"overran gunicorn's timeout of {timeout:g} s and {how}" if timeout else how

    @property
    def sentence(self) -> str:
        return f"The process {self.cause}{' while it was stuck' if self.was_stuck else ''}."
