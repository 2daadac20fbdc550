"""The process of ssh, kubectl or the like, with a probe at its far end."""

import os
import selectors
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

_KEPT_STDERR_BYTES = 4096
_TICK_SECONDS = 0.5
# It keeps a Ctrl-C from the tool, so that we can cancel the capture and still get its samples.
_IGNORE_INTERRUPT = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")


class ToolProcess:
    def __init__(self, command: list[str], on_tick: Callable[[], None], *, may_prompt: bool) -> None:
        """A prompt needs our terminal. Otherwise it gets a session of its own, which no Ctrl-C reaches."""
        self._has_session = not may_prompt
        self._process = subprocess.Popen(
            [*_IGNORE_INTERRUPT, *command] if may_prompt else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=self._has_session,
        )
        self.stdin, self.stdout = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        # The end of what it has said.
        self.stderr = b""
        self._watching = threading.Thread(target=self._watch, args=(on_tick,), daemon=True)
        self._watching.start()

    def _watch(self, on_tick: Callable[[], None]) -> None:
        """It ends with the process, since ssh can leave a shared connection behind that holds the pipe."""
        with cast(IO[bytes], self._process.stderr) as pipe, selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while True:
                is_running = self._process.poll() is None
                if selector.select(_TICK_SECONDS if is_running else 0):
                    if not (chunk := os.read(pipe.fileno(), 2**16)):
                        selector.unregister(pipe)
                        self.wait(_TICK_SECONDS)
                    self.stderr = (self.stderr + chunk)[-_KEPT_STDERR_BYTES:]
                if not is_running:
                    return
                on_tick()

    def wait(self, seconds: float) -> int | None:
        """Its exit status, or None if it is still running after that long."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(max(seconds, 0))
        return None

    def finish(self) -> int | None:
        """Call it when its output has ended. `stderr` is then complete."""
        status = self.wait(1)
        self._watching.join(2 * _TICK_SECONDS)
        return status

    def terminate(self) -> None:
        """With what it has started, such as a ProxyCommand. What sudo runs may not be ours to signal."""
        if self._process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if self._has_session else os.kill)(self._process.pid, signal.SIGTERM)

    def close(self) -> None:
        for pipe in (self.stdout, self.stdin):
            with suppress(OSError):
                pipe.close()
