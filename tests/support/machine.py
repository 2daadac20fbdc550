"""Lets a test that is marked `alone` have the machine, while the run's other workers wait between tests."""

import fcntl
from contextlib import ExitStack
from pathlib import Path

import pytest


def _is_alone(item):
    return bool(item and item.get_closest_marker("alone"))


class MachineTurns:
    def __init__(self, folder):
        self._folder, self._held = Path(folder), None

    def _take(self, mode):
        held = ExitStack()
        # File locks have no queue, so without the gate new tests would keep one that is `alone` waiting.
        with (self._folder / "gate.lock").open("a") as gate:
            fcntl.lockf(gate, fcntl.LOCK_EX)
            fcntl.lockf(held.enter_context((self._folder / "machine.lock").open("a+")), mode)
        return held

    # Outermost, so that the wait doesn't count against the test's timeout.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        self._held = self._held or self._take(fcntl.LOCK_EX if _is_alone(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            if not (_is_alone(item) and _is_alone(nextitem)):
                self._held.close()
                self._held = None
