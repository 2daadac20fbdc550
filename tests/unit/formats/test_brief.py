from math import ceil

import pytest

from fleetprof.common.errors import Notice
from fleetprof.formats.brief import brief_text
from fleetprof.formats.report import Report
from fleetprof.formats.text import summary_text
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.summary import DumpFrame, Finding, MissingMember, ThreadStack
from fleetprof.profile.samples import StackFrame
from support.fleet_profiles import counted, deadlocked, hung_job
from support.profiles import CHECKOUT, DEDUPE, LOADS, MAIN, SYNC, build, merge, shop

LIBRARY = "/usr/lib/python3.12/site-packages/"
LONG = f"It fell behind. {'Here is why. ' * 30}Lower the rate."


def summary_of(profile, **options):
    return Report(profile, "the-id", **options).summary


def rows(text):
    """On a terminal of 80 columns."""
    return sum(ceil(len(line) / 80) or 1 for line in text.splitlines())


def test_a_profile_says_its_answer_once_with_the_hot_line():
    profile = shop()
    profile.source_lines = {profile.frames.index(DEDUPE): "        if row not in seen:"}
    assert brief_text(summary_of(profile), "the-id").splitlines() == [
        "dedupe (shop/pricing.py:7) takes 60% of the CPU time.",
        "    7: if row not in seen:",
        "Warning: The sampler fell behind.",
        "",
        "Your other code (each function with all that it calls)",
        "  30.0%  0.30 s  sync (shop/jobs.py:11), 100% of it in json.loads",
        "",
        "cpu profile of pid 42 on web-1: 1.00 s of CPU time in 100 samples. "
        "Sampled for 1.0 s at 100 Hz, without pausing the process.",
        "Add --full to see everything.",
        "Next: fleetprof show the-id --lines dedupe",
        "Id: the-id",
    ]


@pytest.mark.parametrize("kind", ["cpu", "wall", "memory"])
def test_the_worst_case_fits_a_screen_and_says_what_it_left_out(kind):
    members = [counted({f"step{n}": 100 for n in range(30)}, pid=pid, kind=kind) for pid in range(1, 5)]
    missing = [MissingMember(node_id=f"node-{n}", code=f"error{n % 3}", detail=LONG) for n in range(90)]
    summary = summary_of(merge(kind, members), merged=True, missing=missing)
    summary.findings = [Finding(code="x", detail=f"Cause {n}. " + LONG * 3, fault=n < 6) for n in range(9)]
    summary.warnings = [Notice(code=f"code{n}", detail=LONG) for n in range(9)]
    text = brief_text(summary, "the-id")

    assert rows(text) <= 24 and text.startswith("Cause 0.") and text.endswith("Id: the-id\n")
    assert "Warning: It fell behind. Lower the rate." in text and "No result from node-0" in text
    assert "more findings" in text and "more warnings" in text
    assert all(each.detail in summary_text(summary) for each in [*summary.findings, *summary.warnings])


def test_without_a_fault_it_leads_with_where_the_time_that_was_not_idle_goes():
    summary = summary_of(build("wall", {"a": [([SYNC, LOADS], 75, 0.75)], "b": [([CHECKOUT], 25, 0.25)]}))
    summary.total, summary.idle_value = 10.0, 9.0
    summary.findings = [Finding(code="x", detail="The machine is busy.", fault=False)]
    lines = brief_text(summary, "the-id").splitlines()

    assert lines[:2] == [
        "sync (shop/jobs.py:11) has 75.0% of the non-idle thread time (0.75 s), 100% of it in json.loads.",
        "Note: The machine is busy.",
    ]
    assert "  25.0%  0.25 s  checkout (shop/views.py:20)" in lines
    assert "Your code's shares are of the 1.00 s that was not idle." in lines[-4]
    assert lines[-2] == "Next: fleetprof show the-id --lines sync"


def test_a_batch_of_dumps_names_its_odd_member_once_before_the_stacks():
    lines = brief_text(summary_of(merge("stacks", hung_job()), merged=True)).splitlines()
    assert lines[:3] == [
        "63 wait in all_reduce; rank 17 on node-4 is in load_batch.",
        "",
        "Where the ranks' stacks part",
    ]
    assert lines[-1] == "Next: fleetprof stacks --pid 1017 --node node-4 --repeat 3"


def busy_service(**innermost):
    def frames(package, count):
        return [DumpFrame(function=f"f{n}", file=f"{LIBRARY}{package}/a.py", line=1) for n in range(count)]

    def threads(name, count, status, blame, frames):
        state = {"pid": 42, "node_id": "web-1", "active": False, "owns_gil": False, "frames": frames}
        return [
            ThreadStack(thread_id=n, name=f"{name}-{n}", status=status, blame=blame, **state)
            for n in range(count)
        ]

    def view(frame):
        return [*frames("db", 9), DumpFrame(**frame._asdict()), *frames("django", 30)]

    summary = summary_of(build("stacks", {"": [([MAIN], 1, 1)]}))
    summary.threads = [
        *threads("pool", 50, "idle", None, frames("pool", 4)),
        *threads("work", 2, "working", None, view(DEDUPE)),
        *threads("view", 20, "blocked", "victim", view(CHECKOUT)),
        *threads("sync", 1, "blocked", "root", view(SYNC)),
    ]
    summary.threads[-1].frames[3] = summary.threads[-1].frames[3].model_copy(update=innermost)
    return summary


def test_a_dump_is_grouped_and_folded_with_its_root_first():
    lines = brief_text(busy_service()).splitlines()
    assert lines[2:8] == [
        'Thread 0 (blocked, root): "sync-0"',
        "    f0 (db/a.py:1)",
        "    … 7 frames in db",
        "    f8 (db/a.py:1)",
        "    sync (shop/jobs.py:11)",
        "    … 30 frames in django",
    ]
    assert [line for line in lines[8:] if line[:1].isdigit()] == [
        "20 threads (blocked, victim): view-0, view-1, view-2, …",
        "2 threads (working): work-0, work-1",
        "50 idle threads: pool-0, pool-1, pool-2, …",
    ]
    assert summary_text(busy_service()).count("f29 (django/a.py:1)") == 23


def test_a_dump_with_many_stacks_keeps_its_idle_line_and_counts_the_rest():
    summary = busy_service()
    for number, thread in enumerate(summary.threads[52:72]):
        thread.frames = [DumpFrame(function=f"view{number}", file="/srv/a.py", line=1), *thread.frames]
    text = brief_text(summary)
    assert rows(text) <= 40 and "50 idle threads" in text and "more stacks" in text


@pytest.mark.parametrize(
    ("asked", "shown"),
    [({"locals": {"sql": "SELECT 1"}}, "sql: SELECT 1"), ({"file": "libpq.so.5", "line": 0}, "libpq.so.5")],
)
def test_locals_and_native_frames_are_not_folded_away(asked, shown):
    text = brief_text(busy_service(**asked))
    assert shown in text and "Not shown" not in text and "20 threads" in text


def test_a_lone_idle_thread_keeps_its_stack():
    summary = busy_service()
    summary.threads = summary.threads[:1]
    assert "f0 (pool/a.py:1)" in brief_text(summary)


def test_a_stuck_batch_says_its_fault_once():
    summary = summary_of(merge("stacks", [deadlocked("reserve"), *hung_job(3, stuck=None)]), merged=True)
    text = brief_text(summary)
    assert summary.stuck and summary.headline.startswith(summary.stuck) and summary.stuck not in text
    assert text.startswith(summary.findings[0].detail)


def test_the_finding_of_a_stopped_process_replaces_its_warning():
    profile = shop()
    profile.warnings = [Notice(code=WarningCode.TARGET_STOPPED, detail="It is stopped.")]
    assert "Warning" in brief_text(summary_of(profile))

    summary = summary_of(profile)
    summary.findings = [Finding(code=FindingCode.PROCESS_STOPPED, detail="Pid 42 is stopped.")]
    assert "Warning" not in brief_text(summary) and "Warning" in summary_text(summary)


def test_a_wait_for_work_is_not_given_as_the_hot_function():
    select = StackFrame("EpollSelector.select", "/usr/lib/python3.12/selectors.py", 468)
    summary = summary_of(build("wall", {"a": [([select], 90, 0.9), ([LOADS], 10, 0.1)]}))
    assert brief_text(summary).startswith("90% of the thread time only waited for work.")


def test_a_lone_outlier_is_named_once():
    members = [counted({"serve": 500, "rebuild" if pid == 8 else "log": 500}, pid=pid) for pid in range(1, 9)]
    text = brief_text(summary_of(merge("cpu", members), merged=True))
    assert text.startswith("pid 8 on node-1 spends 50% of its time in rebuild") and text.count("pid 8") == 1


@pytest.mark.parametrize(
    ("innermost", "is_asked"),
    [
        (StackFrame("work", "<string>", 2), False),
        (StackFrame("__init__", "<string>", 2), True),
        (StackFrame("work", f"{LIBRARY}acme/jobs.py", 2), True),
    ],
)
def test_the_work_of_python_c_is_not_said_to_be_outside_your_own_code(innermost, is_asked):
    profile = build("cpu", {"main": [([StackFrame("<module>", "<string>", 1), innermost], 100, 0.01)]})

    assert ("--app PACKAGE" in brief_text(summary_of(profile), "the-id")) == is_asked
