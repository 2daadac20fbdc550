import math

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.store.stored_record import Spec, StoredRecord
from fleetprof.store.worker_store import LeasedCapture
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher import messages


def capture(**options):
    spec = Spec(options={"kind": "cpu", "duration": 1.5, **options}, submitted_by="ops", pid=7)
    fields = {"format": 1, "type": "profile", "status": "running", "created": 0, "start_timeout": 600}
    return LeasedCapture(
        StoredRecord(id="id", spec=spec.model_dump_json(), instance="i", **fields), None, 0.0
    )


@pytest.mark.parametrize("options", [{"repeat": -1}, {"rate": 2**40}])
def test_a_request_that_the_proto_cannot_hold_fails_alone(options):
    assert messages.request_for(capture()).duration_seconds == 1.5
    with pytest.raises(FleetprofError) as raised:
        messages.request_for(capture(**options))
    assert raised.value.code == "invalid_request"


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_numbers_that_no_record_could_hold_are_left_out(number):
    reply = pb.GetProfilingStatsReply(started_at=number, paused_seconds=number)
    completion = messages.completion_of("id", reply, b"result")
    assert (completion.status, completion.started_at, completion.outcome.paused_seconds) == (
        "finished",
        0,
        None,
    )


def test_an_empty_reply_is_a_failure():
    completion = messages.completion_of("id", pb.GetProfilingStatsReply(), b"")
    assert (completion.status, completion.outcome.error.code) == ("failed", "profiler_failed")
