from contextlib import ExitStack
from functools import cache

import pytest

from support.lone_agent import LoneAgent
from support.processes import Processes


@pytest.fixture(scope="session")
def agent_with():
    """Gives the shared agent that has these flags. No test may stop it."""
    with ExitStack() as stack:
        started = stack.enter_context(Processes())

        def start(*flags, prefix=()):
            return stack.enter_context(LoneAgent(started, "--label", "env=test", *flags, prefix=prefix))

        yield cache(start)


@pytest.fixture(scope="session")
def agent(agent_with):
    """With the default settings, and one label."""
    return agent_with()


@pytest.fixture(scope="session")
def pyspy_agent(agent_with):
    return agent_with("--sampler", "py-spy")


@pytest.fixture(params=["builtin", pytest.param("py-spy", marks=pytest.mark.ci)])
def either_agent(request):
    return request.getfixturevalue("agent" if request.param == "builtin" else "pyspy_agent")


@pytest.fixture(scope="session")
def locals_agent(agent_with):
    """It allows source text too, which saves starting one more agent."""
    return agent_with("--allow-locals", "--allow-source")


@pytest.fixture
def start_agent(processes):
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(LoneAgent(processes, *flags, **options))
