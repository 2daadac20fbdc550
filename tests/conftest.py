import gc
import os
import signal

import pytest

from support.machine import MachineTurns
from support.processes import Processes
from support.service import Service

# With a channel open, gRPC's fork handlers can abort a child before its exec. Set before grpc loads.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# A shell starts background jobs with SIGINT ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked `long` or `ci`")


def pytest_configure(config):
    # The folders of xdist's workers share a parent.
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(MachineTurns(os.path.dirname(config.option.basetemp)))


def is_long(item):
    return any(mark.name in ("long", "ci") for mark in item.iter_markers())


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
        items[:] = [item for item in items if not is_long(item)]
    # The demo keeps its turn for half a minute, so it runs beside the unit tests, which need none.
    items.sort(key=lambda item: item.path.name != "test_installed.py")


def pytest_collection_finish():
    # Otherwise each full collection would scan every module and test again.
    gc.freeze()


@pytest.fixture
def processes():
    with Processes() as started:
        yield started


@pytest.fixture(scope="session")
def service():
    """Shared by all tests, so none may stop its parts, add nodes to it or leave it changed."""
    with Service() as shared:
        yield shared.start()
        assert "Traceback" not in shared.log("api") + shared.log("worker") + shared.log("alpha")


@pytest.fixture
def own_service():
    """Not started yet."""
    with Service() as own:
        yield own
