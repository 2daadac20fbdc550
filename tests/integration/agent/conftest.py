from contextlib import ExitStack

import pytest

from support.lone_agent import LoneAgent
from support.processes import Processes


@pytest.fixture(scope="module")
def agent():
    """With the default settings, and one label."""
    with Processes() as started, LoneAgent(started, "--label", "env=test") as shared:
        yield shared


@pytest.fixture
def start_agent(processes):
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(LoneAgent(processes, *flags, **options))
