import gc
import random
import tracemalloc
from collections import Counter
from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.fleet.merge import OMITTED_CALLERS, Merger
from fleetprof.profile.narrow import narrow
from fleetprof.profile.result import Result, pack
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import SITE, app, counted, drawn, in_order, process
from support.profiles import dump, merge, profiles, seeded, weights_by_stack


def running(*frames):
    return process({"MainThread": [([frame], 100) for frame in frames]})


def functions(*members):
    return {(top.function, top.file): top.self_value for top in summarize(merge("cpu", members)).top}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("/srv/releases/2026-01-04/shop/views.py", "/opt/shop-1.5/shop/views.py"),
        ("/home/ada/train.py", "/home/bo/train.py"),
        ("/app/train.py", "train.py"),
        (f"{SITE}/six.py", "/usr/lib/python3/dist-packages/six.py"),
        ("/usr/lib/python3.11/json/decoder.py", "/opt/conda/lib/python3.13/json/decoder.py"),
        ("/src/shop/views.py", f"{SITE}/shop/views.py"),
        ("/lib64/libc.so.6", "/usr/lib/x86_64-linux-gnu/libc.so.6"),
    ],
)
def test_the_same_code_under_two_paths_is_joined(one, other):
    assert functions(running(StackFrame("f", one, 1)), running(StackFrame("f", other, 9))) == {
        ("f", one): 2.0
    }


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (f"{SITE}/requests/utils.py", f"{SITE}/celery/utils.py"),
        (f"{SITE}/requests/utils.py", "/srv/shop/utils.py"),
        ("/usr/lib/python3.12/queue.py", "/srv/shop/queue.py"),
        ("/srv/shop/a.py", "/srv/shop/b.py"),
    ],
)
def test_different_modules_stay_apart(one, other):
    assert len(functions(running(StackFrame("f", one, 1)), running(StackFrame("f", other, 1)))) == 2


@pytest.mark.parametrize("root", ["/srv/site", "/opt/new/site"])
def test_same_named_files_in_one_tree_stay_apart_though_no_process_ran_both(root):
    first = running(
        StackFrame("main", "/srv/site/conf/wsgi.py", 1), StackFrame("index", "/srv/site/orders/views.py", 1)
    )
    second = running(
        StackFrame("main", f"{root}/conf/wsgi.py", 1), StackFrame("index", f"{root}/billing/views.py", 1)
    )
    assert functions(first, second) == {
        ("main", "/srv/site/conf/wsgi.py"): 2.0,
        ("index", "/srv/site/orders/views.py"): 1.0,
        ("index", f"{root}/billing/views.py"): 1.0,
    }


def test_same_named_files_each_find_their_own_match():
    def release(root):
        return running(*(StackFrame("index", f"{root}/{name}/views.py", 1) for name in ("orders", "billing")))

    assert set(functions(release("/v1"), release("/v2")).values()) == {2.0}


def test_two_programs_with_a_main_py_stay_apart():
    orders = running(
        StackFrame("<module>", "/srv/orders/main.py", 5), StackFrame("ship", "/srv/orders/main.py", 1)
    )
    billing = running(
        StackFrame("<module>", "/srv/billing/main.py", 9), StackFrame("bill", "/srv/billing/main.py", 1)
    )
    assert len(functions(orders, billing)) == 4


def script(folder, line, *names, more=()):
    file = f"{folder}/main.py"
    return running(*(StackFrame(name, file, line) for name in ("<module>", "main", *names)), *more)


def mains(*members):
    return {file: value for (name, file), value in functions(*members).items() if name == "main"}


def test_the_main_functions_of_two_programs_stay_apart():
    orders, billing = script("/srv/orders", 5, "ship"), script("/srv/billing", 9, "bill")
    assert mains(billing, orders, script("/opt/orders-2", 7, "ship")) == {
        "/srv/orders/main.py": 2.0,
        "/srv/billing/main.py": 1.0,
    }


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(script("/v2", 5, "pack"), id="one file, busy with something else"),
        pytest.param(script("/v2", 9, "ship", "pack"), id="edited"),
        pytest.param(script("/v2", 9), id="only in main"),
        pytest.param(
            script("/v2", 9, "pack", more=[StackFrame("query", "/v2/shop/db.py", 1)]), id="one package"
        ),
    ],
)
def test_the_main_function_of_one_program_is_joined(other):
    first = script("/v1", 5, "ship", more=[StackFrame("query", "/v1/shop/db.py", 1)])
    assert list(mains(first, other).values()) == list(mains(other, first).values()) == [2.0]


def test_a_diff_joins_main_though_the_rest_was_rewritten():
    changes = diff(script("/v1", 5, "ship"), script("/v2", 9, "pack")).changes
    assert [change.points for change in changes if change.function == "main"] == [0]


@seeded
@given(profiles())
def test_every_weight_survives_and_the_input_is_unchanged(profile):
    before = deepcopy(profile)
    for max_runs in (0, 1000):
        merger = Merger(profile.kind, max_runs=max_runs)
        merger.add(profile)
        merger.add(profile)
        merged = Result(pack(merger.result())).profile()
        once = weights_by_stack(profile, lambda frame: frame.function)
        assert weights_by_stack(merged, lambda frame: frame.function) == once + once
        assert [each.total for each in merged.processes] == [each.total for each in profile.processes] * 2
    assert profile == before


def test_a_dump_keeps_its_locals_and_lock():
    other = process({"MainThread": [([app("first")], 1)]}, kind="stacks", pid=7)
    assert summarize(merge("stacks", [other, dump()])).threads == summarize(dump()).threads


def test_kinds_are_not_mixed():
    with pytest.raises(FleetprofError, match="wall profile can't be merged with cpu"):
        Merger("cpu").add(counted({"a": 1}, kind="wall"))
    leaks = replace(counted({"a": 1}, kind="memory"), leaks=True)
    with pytest.raises(FleetprofError, match="leaks"):
        merge("memory", [counted({"a": 1}, kind="memory"), leaks])


def test_warnings_are_combined_and_few_samples_is_dropped_once_there_are_enough():
    members = [counted({"a": 30}, pid=pid) for pid in (1, 2, 3)]
    for member in members[1:]:
        member.warnings = [Notice(code="lag", detail="It lagged."), Notice(code="few_samples", detail="Few.")]
    assert merge("cpu", members).warnings == [
        Notice(code="lag", detail="In 2 of 3 members, such as: It lagged.")
    ]


def held_by(members):
    merger = Merger("cpu", max_runs=100)
    tracemalloc.start(12)
    try:
        for member in members:
            merger.add(member)
        del member
        gc.collect()
        # tracemalloc counts the whole process, with its other threads.
        own = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/fleet/merge.py", all_frames=True)]
        )
        return sum(trace.size for trace in own.traces)
    finally:
        tracemalloc.stop()


@pytest.mark.ci
def test_memory_does_not_grow_with_the_members_samples():
    shares = {f"f{number}": 1 for number in range(200)}
    few, many = (in_order(random.Random(1), shares, samples) for samples in (600, 3000))
    # Growing caches can only add to a reading.
    with_few, with_many = (min(held_by([member] * 8) for _ in range(3)) for member in (few, many))
    assert 0 < with_many < 1.1 * with_few


def pooled_fleet():
    seed = random.Random(2)
    merger = Merger("cpu", max_runs=6)
    for pid in range(1, 21):
        shares = {"a": 70, "b": 30, "extra": 100 if pid == 19 else 0}
        merger.add(drawn(seed, shares, pid=pid, labels={"zone": "east" if pid % 2 else "west"}))
    return merger.result()


def test_a_pooled_process_can_still_be_named_as_an_outlier():
    merged = pooled_fleet()
    summary = summarize_batch(merged)
    assert sum(each.sketch is not None for each in merged.processes) == 17
    assert (summary.samples, len(summary.processes)) == (20_000, 20)
    assert [(each.pid, each.function) for each in summary.outliers] == [(19, "extra")]


def test_a_pooled_merge_can_be_narrowed():
    merged = pooled_fleet()
    extra = next(top for top in summarize(merged).top if top.function == "extra")
    assert summarize_batch(narrow(merged, focus="extra")).total == extra.self_value
    assert summarize(narrow(merged, thread="MainThread")).samples == 20_000
    east = summarize(narrow(merged, labels={"zone": "east"}))
    assert (east.samples, east.total) == (10_000, pytest.approx(100))
    assert east.top[2].self_value == pytest.approx(extra.self_value, abs=0.05)
    assert "8 of them are estimated" in east.warnings[0].detail


def test_past_the_limit_of_stacks_self_values_and_callers_stay():
    loads = StackFrame("loads", "/usr/lib/python3.12/json/__init__.py", 346)
    runs = [([app("main", line), app("parse"), loads], 1) for line in range(100)]
    merger = Merger("cpu", max_stacks=10)
    merger.add(process({"MainThread": runs}))
    merged = merger.result()
    assert len(merged.stacks) == 11
    assert merged.frames_of(10) == [OMITTED_CALLERS, app("parse"), loads]
    assert Counter(run.samples for run in merged.totals()) == {1: 10, 90: 1}
    assert [warning.code for warning in merged.warnings] == ["stacks_shortened"]
