import pytest

from support.processes import Processes


@pytest.fixture
def processes():
    with Processes() as started:
        yield started
