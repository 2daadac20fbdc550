from dataclasses import replace

import pytest

from fleetprof.profile.summary.summarize import summarize_batch
from fleetprof.profile.training import GroupCall, spans_of
from support.fleet_profiles import ALL_REDUCE
from support.ranks import job_of

ALL, LOW, HIGH, EVEN = [0, 1, 2, 3], [0, 1], [2, 3], [0, 2]


@pytest.mark.parametrize(
    ("groups", "options", "verdict"),
    [
        ([ALL, ALL, HIGH, ALL], {}, ("cycle", [2], [0, 1, 3], True)),
        ([ALL, ALL, HIGH, [1, 2, 3]], {"new": [0]}, ("cycle", [3], [1, 2], True)),
        ([EVEN, LOW, HIGH, None], {"waited": 60}, ("elsewhere", [3], [0, 1, 2], True)),
        ([None, LOW, None, HIGH], {"waited": 5}, ("elsewhere", [0, 2], [1, 3], False)),
        ([ALL] * 4, {"stopped": [1]}, ("stopped", [1], [0, 2, 3], True)),
        ([ALL] * 4, {"absent": [3]}, ("absent", [3], [0, 1, 2], False)),
        ([ALL] * 4, {"absent": [3], "waited": 60}, ("absent", [3], [0, 1, 2], True)),
    ],
)
def test_the_root_is_the_rank_that_the_waits_lead_to(groups, options, verdict):
    summary = summarize_batch(job_of(groups, **options))
    (found,) = (each for each in summary.findings if each.code == "ranks_waiting")

    assert (*map(found.evidence.get, ("cause", "roots", "victims")), found.fault) == verdict
    assert found.detail in summary.headline
    assert {int(each.labels["rank"]) for each in summary.outliers} <= set(verdict[1] if found.fault else ())


def test_groups_that_each_have_all_their_ranks_raise_nothing():
    summary = summarize_batch(job_of([LOW, LOW, HIGH, HIGH]))

    assert (summary.findings, summary.outliers) == ([], [])


def test_the_ranks_of_two_jobs_of_one_size_are_not_taken_for_one_jobs():
    profile = job_of([ALL, ALL, HIGH, ALL])
    profile.processes.append(replace(profile.processes[0], pid=99))

    assert "ranks_waiting" not in {each.code for each in summarize_batch(profile).findings}


def stacks_in(*calls):
    return [[*ALL_REDUCE[:-1], ALL_REDUCE[-1]._replace(function=call)] for call in calls]


@pytest.mark.parametrize("waited", [2, 60])
def test_a_rank_that_goes_from_call_to_call_is_named_only_after_a_long_wait_for_it(waited):
    findings = summarize_batch(job_of([LOW, [1, 2], [1, 2]], new=[1, 2], waited=waited)).findings

    assert [each.evidence["roots"] for each in findings] == [[1]] * (waited > 10)


def test_ranks_that_pass_through_different_calls_raise_nothing():
    profile = job_of([LOW, LOW], new=LOW, stacks=stacks_in("all_reduce", "barrier"))

    assert not summarize_batch(profile).findings


@pytest.mark.parametrize(
    ("calls", "is_fault"), [(("send", "recv"), False), (("all_reduce", "barrier"), True)]
)
def test_without_groups_a_pipelines_stages_are_no_mismatch(calls, is_fault):
    findings = summarize_batch(job_of([None, None], stacks=stacks_in(*calls))).findings

    assert any(each.code == "collective_mismatch" for each in findings) == is_fault


def test_a_rank_that_was_not_chosen_is_not_absent():
    assert not summarize_batch(job_of([ALL] * 4, absent=[3]), whole_job=False).findings


@pytest.mark.parametrize(("ranks", "count"), [([5], 1), (range(3, 4096, 8), 1), ([0, 1, 7], 3)])
def test_a_groups_ranks_are_kept_whole_and_short(ranks, count):
    call = GroupCall(group="1", spans=spans_of(ranks))

    assert (call.ranks, len(call.spans)) == (list(ranks), count)
