import pytest

from support.faulty import FaultyService, Pace


@pytest.fixture(scope="session")
def pace(pytestconfig):
    return Pace(is_long=pytestconfig.pluginmanager.has_plugin("long-faults"))


@pytest.fixture(scope="session")
def _standing(pace):
    with FaultyService(pace) as service:
        service.start(worker=False)
        service.start_simulated_agents(4)
        yield service


@pytest.fixture
def fleet(_standing):
    """Redis, an API, node alpha and nodes sim-0 to sim-3, to be left running. Tests start workers."""
    yield _standing
    _standing.end_workers()
    _standing.clear_away()
    _standing.assert_no_crash()


@pytest.fixture
def figure(pace, record_property):
    """A line of the benchmark's table. Only there is a time held to its limit: the suite shares its cores."""

    def report(fault, outcome, seconds=None, limit=None):
        record_property("figure", (fault, outcome, seconds, limit))
        if pace.is_long and limit is not None:
            assert seconds <= limit

    return report
