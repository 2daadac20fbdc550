"""Signals, as exceptions that let a command clean up."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# What `app.run` closes when the command ends, whether by itself or by a signal.
cleanup = ExitStack()


class Terminated(SystemExit):
    """SIGTERM or SIGHUP."""


def raise_on_termination() -> None:
    def terminate(number: int, _: object) -> None:
        raise Terminated(128 + number)

    for name in ("SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, terminate)


def stop_on_interrupt() -> None:
    """A script's background job starts with SIGINT ignored, and a service should still stop on it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For clean-up that a second Ctrl-C would leave half done."""
    previous = [signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)
