"""The judge of the planted faults."""

import pytest
from benchmarks.answers.cases import BUSY, ODD_RANK, WAITING, Case
from benchmarks.answers.judge import Answer, claims, judge

HOT = Case("hot", "django", "cpu", "serialize", BUSY)
POOL = Case("pool", "django", "stacks", "export", WAITING)
RANK = Case("rank", "ddp", "stacks", "rank 1", ODD_RANK)

ROW = "Your code\n  91%  serialize (views.py:56), of which 79% in QuerySet.__iter__\n\nFindings\n"
IS_HOT = "serialize (views.py:56) takes 91% of the CPU time, of which 79% in QuerySet.__iter__."
OTHER_IS_HOT = "render (views.py:60) takes 91% of the CPU time."
VICTIMS = "4 threads wait for a connection in checkout (views.py:9)."
HOLDER = f"{VICTIMS} 2 threads hold them, in export (views.py:20)."
IDLE = "Every process used under 1% of a core, and waits in export."
COMPARED = "3 wait in backward; rank 1 on alpha is in augment."


def answer(printed, *findings, **fields):
    empty = {name: [] for name in ("outliers", "missing_ranks", "threads", "tasks")}
    findings = [dict(zip(("code", "detail", "fault"), each, strict=False)) for each in findings]
    return Answer(printed, {**empty, "headline": "", "movement": None, "findings": findings, **fields})


def root(function):
    return [{"blame": "root", "frames": [{"function": function}]}]


ANSWERS = {
    "a finding first": (HOT, answer(IS_HOT, ("hot_function", IS_HOT)), "right"),
    "wrapped": (POOL, answer(HOLDER.replace(". ", ".\n\n  "), ("threads_waiting", HOLDER)), "right"),
    "a table row": (HOT, answer(ROW), "silent"),
    "a row above the finding": (HOT, answer(ROW + IS_HOT, ("hot_function", IS_HOT)), "silent"),
    "not a fault": (HOT, answer(IS_HOT, ("hot_function", IS_HOT, False)), "silent"),
    "the cause is cut off": (POOL, answer(VICTIMS, ("threads_waiting", HOLDER)), "silent"),
    "only victims": (POOL, answer(VICTIMS, ("lock_wait", VICTIMS)), "silent"),
    "a false root": (POOL, answer(VICTIMS, ("lock_wait", VICTIMS), threads=root("checkout")), "wrong"),
    "another function": (HOT, answer(f"{OTHER_IS_HOT}\n{ROW}", ("hot_function", OTHER_IS_HOT)), "wrong"),
    "a false deadlock": (POOL, answer("Deadlock in export.", ("possible_deadlock", HOLDER)), "wrong"),
    "idle": (POOL, answer(IDLE, ("idle", IDLE)), "wrong"),
    "moving": (POOL, answer("It moved, in export.", movement={"unmoved": []}), "wrong"),
    "all is well": (RANK, answer("No rank looks stuck."), "wrong"),
    "a neutral headline": (RANK, answer(COMPARED, headline=COMPARED), "silent"),
    "an outlier": (
        RANK,
        answer(COMPARED, headline=COMPARED, outliers=[{"detail": "rank 1 is odd"}]),
        "right",
    ),
    "another rank": (RANK, answer(COMPARED, headline=COMPARED, outliers=[{"detail": "rank 12"}]), "wrong"),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_verdict(name):
    case, fault, verdict = ANSWERS[name]
    assert judge(case, fault, twin=answer(ROW)).verdict == verdict


def test_a_fault_is_not_found_if_its_twin_gets_the_same_answer():
    same = answer(IS_HOT, ("hot_function", IS_HOT))
    assert judge(HOT, same, same) == ("silent", "says the same of the twin")


def test_a_false_alarm_need_not_be_in_the_first_lines():
    twin = answer(ROW, ("cpu_starved", "It is short of CPU."), ("lock_wait", VICTIMS), missing_ranks=[2])
    assert [claim.code for claim in claims(twin.summary)] == ["lock_wait", "missing_rank"]
