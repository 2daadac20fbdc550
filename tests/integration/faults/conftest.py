import pytest

from support.faulty import FaultyService, Pace

_FULL_CAMPAIGN = pytest.param(
    True, id="long", marks=[pytest.mark.long, pytest.mark.campaign, pytest.mark.timeout(900)]
)


@pytest.fixture(scope="session", params=[pytest.param(False, id="short"), _FULL_CAMPAIGN])
def pace(request):
    return Pace(is_long=request.param)


@pytest.fixture(scope="session")
def _shared_fleet(pace):
    with FaultyService(pace) as service:
        service.start(worker=False)
        service.start_simulated_agents(4)
        yield service


@pytest.fixture
def fleet(_shared_fleet):
    """Redis, an API, node alpha and nodes sim-0 to sim-3. Tests keep these running, and start workers."""
    yield _shared_fleet
    _shared_fleet.end_workers()
    _shared_fleet.delete_unfinished()
    _shared_fleet.assert_no_crash()


@pytest.fixture
def figure(record_property):
    """Records a row for benchmarks/faults.py. Only the benchmark compares a time with its limit."""

    def report(fault, outcome, seconds=None, limit=None):
        record_property("figure", (fault, outcome, seconds, limit))

    return report
