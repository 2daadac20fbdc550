import math

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.store.leases import Route
from fleetprof.store.stored_record import Spec, Stored
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher import messages


def route(**options):
    spec = Spec(options={"kind": "cpu", "duration": 1.5, **options}, submitted_by="ops", pid=7)
    fields = {"format": "1", "spec": spec.model_dump_json(), "instance": "i", "start_timeout": "600"}
    return Route(Stored("id", fields), None, 0.0)


@pytest.mark.parametrize("options", [{"duration": 1e12}, {"rate": 2**40}])
def test_a_request_that_the_proto_cannot_hold_fails_alone(options):
    assert messages.request_for(route()).duration_seconds == 1.5
    with pytest.raises(FleetprofError) as raised:
        messages.request_for(route(**options))
    assert raised.value.code == "invalid_request"


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_numbers_that_no_record_could_hold_are_left_out(number):
    reply = pb.GetProfilingStatsReply(started_at=number, paused_seconds=number)
    ending = messages.ending_of("id", reply, b"result")
    assert (ending.status, ending.started_at, ending.outcome.paused_seconds) == ("finished", 0, None)


def test_an_empty_reply_is_a_failure():
    ending = messages.ending_of("id", pb.GetProfilingStatsReply(), b"")
    assert (ending.status, ending.outcome.error.code) == ("failed", "profiler_failed")
