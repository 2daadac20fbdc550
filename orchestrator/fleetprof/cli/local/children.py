"""Child processes that are restarted when they die, and that never outlive their parent."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fleetprof.common.linux import die_with

_MAX_BACKOFF_SECONDS = 10.0
_STOP_SECONDS = 15.0


@dataclass
class Child:
    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    pass_fds: tuple[int, ...] = ()
    # Without a log file, the child writes to our stderr.
    log: Path | None = None
    process: subprocess.Popen[bytes] | None = None
    _started_at: float = 0.0
    _backoff: float = 0.0
    _restart_at: float | None = None

    def start(self) -> None:
        """Call it from the main thread only: the parent-death signal also fires when this thread ends."""
        with open(self.log or os.devnull, "ab") as log:
            self.process = subprocess.Popen(
                self.argv,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log if self.log else None,
                pass_fds=self.pass_fds,
                # Ctrl-C reaches only us, so that we choose the order in which they stop.
                start_new_session=True,
                preexec_fn=partial(_die_with_parent, os.getpid()),
            )
        self._started_at = time.monotonic()

    @property
    def exit_status(self) -> int | None:
        return self.process.poll() if self.process else None

    @property
    def has_died(self) -> bool:
        return self.exit_status is not None

    @property
    def exit_reason(self) -> str:
        status = self.exit_status or 0
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def last_log_line(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines() if self.log else []
        return lines[-1] if lines else ""

    def restart_if_dead(self) -> str | None:
        """Returns a message when it first finds the child dead. Repeated deaths get a growing backoff."""
        now = time.monotonic()
        if self._restart_at is not None and now >= self._restart_at:
            self._restart_at = None
            self.start()
        elif self._restart_at is None and self.has_died:
            was_stable = now - self._started_at > _MAX_BACKOFF_SECONDS
            self._backoff = 0.0 if was_stable else min(max(2 * self._backoff, 0.25), _MAX_BACKOFF_SECONDS)
            self._restart_at = now + self._backoff
            return f"The {self.name} {self.exit_reason}. Restarting it."
        return None


def _die_with_parent(parent_pid: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    die_with(parent_pid, signal.SIGTERM)


def stop(children: Iterable[Child]) -> None:
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
