import pytest

from support.processes import Processes
from support.service import Service


@pytest.fixture(scope="module")
def fleet():
    with Service() as service:
        service.start("--rule-period", "0.25", agent=False)
        service.start_agent(
            "alpha", "--allow-recording", "--allow-locals", "--deny-command", "*not-this-one*"
        )
        yield service
        assert "Traceback" not in service.log("api") + service.log("worker") + service.log("alpha")


@pytest.fixture(scope="module")
def shared_processes():
    """Recording takes seconds to start, so a module starts all of its processes at once."""
    with Processes() as started:
        yield started
