import pytest

from support.lone_agent import LoneAgent
from support.processes import Processes, require_program


@pytest.fixture(scope="package")
def memray_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("memray")


@pytest.fixture(scope="package")
def agent(memray_dir):
    require_program("gdb")
    with Processes() as started, LoneAgent(started, "--allow-memory", "--memray-dir", memray_dir) as one:
        yield one


@pytest.fixture
def own_agent(processes):
    """Starts an agent for one test, which needs other flags or kills the agent."""
    require_program("gdb")
    return lambda *flags, **options: LoneAgent(processes, "--allow-memory", *flags, **options)
