import json
import uuid
from itertools import pairwise

import grpc
import psutil
import pytest

from fleetprof.agent_client import describe
from fleetprof_protos.v1 import reporter_pb2 as pb
from support.samplers import samplers_of, wait_for_cpu_samples, wait_until_sampling
from support.waiting import wait_for


@pytest.mark.parametrize(
    "metadata", [[], [("authorization", "Bearer wrong")], [("authorization", "Bearer ")]]
)
def test_every_method_needs_the_secret(agent, metadata):
    for method in pb.DESCRIPTOR.services_by_name["ReporterService"].methods:
        request = getattr(pb, method.input_type.name)()
        with pytest.raises(grpc.RpcError) as refusal:
            next(getattr(agent.stub, method.name)(request, metadata=metadata, timeout=30))
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name


@pytest.mark.ci
def test_it_signs_off_though_its_registration_was_never_answered(start_agent):
    agent = start_agent(answer=False)
    agent.process.terminate()
    assert agent.process.wait(30) == 0
    later = [agent.registrations.get() for _ in range(agent.registrations.qsize())]
    assert [one["stopping"] for one in later].count(True) == 1


def plain(agent, **fields):
    return agent.stub.GetProfilingStats.future(pb.GetProfilingStatsRequest(**fields), metadata=agent.metadata)


def test_pid_and_duration_alone_give_speedscope(agent, processes):
    busy, idle = (plain(agent, pid=processes.target(name).pid, duration=1) for name in ("split", "sleeper"))
    document = json.loads(busy.result().profiling_stats)

    assert "speedscope" in document["$schema"]
    assert "seventy" in {frame["name"] for frame in document["shared"]["frames"]}
    assert document["profiles"][0]["samples"]
    assert busy.result().std_err == ""
    assert "speedscope" in json.loads(idle.result().profiling_stats)["$schema"]


def test_a_plain_call_fails_in_std_err(agent):
    assert plain(agent, pid=2**32 - 1, duration=1).result().std_err.startswith("no_such_process: ")
    assert plain(agent, pid=1, duration=-1).result().std_err.startswith("invalid_request: ")


def test_a_plain_call_ends_with_its_caller(agent, processes):
    pid = processes.target("sleeper").pid
    call = plain(agent, pid=pid, duration=120)
    wait_until_sampling(pid)
    call.cancel()

    wait_for(lambda: not samplers_of(pid), "the sampler to end")


def test_a_repeated_call_joins_the_capture_and_then_gets_its_result(agent, processes):
    pid = processes.target("split").pid
    profiling_id, abandoned = agent.begin("cpu", pid, 60)
    spy = wait_until_sampling(pid)
    abandoned.cancel()
    _, joined = agent.begin("cpu", pid, 60, profiling_id=profiling_id)
    wait_for_cpu_samples(pid)
    assert samplers_of(pid) == [spy]
    agent.cancel(profiling_id)

    first = agent.collect(profiling_id, joined)
    assert first.reply.cancelled
    assert first.summary.quality.partial
    assert first.summary.samples > 0
    assert agent.capture("cpu", pid, 60, profiling_id=profiling_id).reply == first.reply
    agent.stub.ReleaseResults(pb.ReleaseResultsRequest(profiling_ids=[profiling_id]), metadata=agent.metadata)
    assert agent.capture("cpu", pid, 60, profiling_id=profiling_id).error.code == "result_lost"


def test_a_cancel_may_arrive_first(agent, processes):
    profiling_id = str(uuid.uuid4())
    agent.cancel(profiling_id)
    reply = agent.capture("cpu", processes.target("sleeper").pid, 60, profiling_id=profiling_id).reply

    assert (reply.cancelled, reply.result_bytes, reply.started_at) == (True, 0, 0)


def test_a_retry_meant_for_another_instance_captures_nothing(agent, processes):
    pid = processes.target("sleeper").pid

    assert agent.capture("stacks", pid, agent_instance="earlier").error.code == "agent_restarted"
    assert agent.capture("stacks", pid, agent_instance=agent.registration["instance"]).profile


def test_ten_captures_overlap(agent, processes):
    parent = processes.target("family", *["fork"] * 10)
    pids = list(map(int, parent.ready.split()))
    calls = [agent.begin("wall", pid, 60) for pid in pids]
    for pid in pids:
        wait_until_sampling(pid)
    for profiling_id, _ in calls:
        agent.cancel(profiling_id)
    captures = [agent.collect(*call) for call in calls]

    assert [captured.profile.processes[0].pid for captured in captures] == pids
    spans = [(c.reply.started_at, c.reply.started_at + c.profile.elapsed) for c in captures]
    assert max(start for start, _ in spans) < min(end for _, end in spans)


def test_captures_of_one_process_take_turns(agent, processes):
    pid = processes.target("sleeper").pid
    captures = [agent.collect(*call) for call in [agent.begin("wall", pid, 0.2) for _ in range(3)]]

    spans = sorted((c.reply.started_at, c.reply.started_at + c.profile.elapsed) for c in captures)
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_a_result_past_the_limit_is_refused(agent, processes):
    pid = processes.target("sleeper").pid

    assert agent.capture("stacks", pid, max_result_bytes=100).error.code == "result_too_large"
    assert agent.capture("wall", pid, 0.1, max_unpacked_bytes=100).error.code == "result_too_large"


def test_an_agent_that_is_short_of_open_files_says_so(agent, processes):
    pid, process = processes.target("sleeper").pid, psutil.Process(agent.process.pid)
    assert agent.capture("stacks", pid).result
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    try:
        for spare in (0, 1, 3):
            process.rlimit(psutil.RLIMIT_NOFILE, (process.num_fds() + spare, limits[1]))
            for kind in ("stacks", "wall"):
                error = agent.capture(kind, pid, 0.1).error
                assert ("short of open files" in error.detail, "LimitNOFILE" in error.remedy) == (True, True)
        with pytest.raises(grpc.RpcError) as raised:
            agent.listing()
        assert describe(raised.value) == "it is short of open files"
    finally:
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert agent.capture("stacks", pid).result
