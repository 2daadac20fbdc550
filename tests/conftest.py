import pytest

from support.processes import Processes
from support.service import Service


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
