import random
from dataclasses import replace

import pytest
from hypothesis import given

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.model.codes import WarningCode
from fleetprof.model.diff import Diff
from fleetprof.model.summary import MissingMember
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.samples import StackFrame
from support.fleet_profiles import EVENT_WAIT, STDLIB, app, counted, drawn, dumped, in_order, process
from support.profiles import merge, profiles, seeded

MIB = 2**20
BASE = {"parse": 200, "price": 500, "render": 300}
SLOWED = {"parse": 500, "price": 312, "render": 188}


def fifty(hot):
    return {"hot": hot, **{f"f{number}": (1 - hot) / 49 for number in range(49)}}


def significant(result):
    return [change.function for change in result.changes if change.significant]


@pytest.mark.parametrize(
    "pairs", [pytest.param(200, marks=pytest.mark.ci), pytest.param(1000, marks=pytest.mark.long)]
)
def test_false_alarms_and_power(pairs):
    seed = random.Random(1)
    false_alarms = caught = 0
    for _ in range(pairs):
        base, equal, shifted = (drawn(seed, fifty(hot)) for hot in (0.2, 0.2, 0.3))
        same, changed = diff(base, equal), diff(base, shifted)
        false_alarms += bool(significant(same)) or same.verdict != "pass"
        caught += "hot" in significant(changed) and changed.verdict == "regressed"
    assert false_alarms <= 0.05 * pairs
    assert caught >= 0.95 * pairs


def test_samples_that_repeat_each_other_count_for_less():
    seed = random.Random(2)
    pairs = [[in_order(seed, BASE, 600, repeat=0.85) for _ in range(2)] for _ in range(100)]
    assert sum(bool(significant(diff(*pair))) for pair in pairs) <= 5
    assert sum(bool(significant(diff(*(merge("cpu", [side]) for side in pair)))) for pair in pairs) <= 5


def test_the_json_of_a_regression():
    result = diff(counted(BASE), counted(SLOWED), base_id="one")
    assert Diff.model_validate_json(result.model_dump_json()) == result
    assert (result.verdict, result.unit, result.base.id) == ("regressed", "seconds", "one")
    assert (result.base.samples, result.base.total) == (1000, 1.0)
    worst = result.changes[0]
    assert (worst.function, worst.base_value, worst.new_value, worst.points) == ("parse", 0.2, 0.5, 30)
    assert (worst.base_share, worst.new_share, worst.significant) == (0.2, 0.5, True)
    assert result.detail == (
        "parse (app/main.py:1) grew by 30.0 points, from 200 to 500 ms a second; the limit is 5."
    )


def test_max_regression_is_the_gate():
    verdicts = [diff(counted(BASE), counted(SLOWED), max_regression=limit).verdict for limit in (0, 29, 31)]
    assert verdicts == ["regressed", "regressed", "pass"]


def test_moved_lines_and_install_paths_do_not_count():
    result = diff(counted(BASE), counted(BASE, line=40, root="/opt/releases/2"))
    assert (result.verdict, result.functions) == ("pass", 3)
    assert {(change.file, change.line, change.points) for change in result.changes} == {
        ("/opt/releases/2/main.py", 40, 0)
    }


def test_duration_rate_and_number_of_processes_do_not_count():
    longer = counted({name: count * 3 // 2 for name, count in BASE.items()}, elapsed=30, rate=50)
    result = diff(counted(BASE), merge("cpu", [longer, counted(BASE, pid=2)]))
    assert (result.verdict, {change.points for change in result.changes}) == ("pass", {0})


def test_growth_everywhere_shows_though_no_share_moves():
    before, after = (counted({f"f{n}": count for n in range(100)}) for count in (3, 6))
    result = diff(before, after)
    assert (result.verdict, significant(result)) == ("regressed", [])
    assert result.detail.startswith("The total grew by 50.0 points")
    assert diff(after, before).verdict == "pass"


def test_a_process_that_was_idle_can_regress():
    assert diff(counted({}), counted(BASE)).verdict == "regressed"


def test_a_speed_up_of_a_saturated_process_is_no_regression():
    faster = diff(counted(SLOWED), counted(BASE))
    assert faster.verdict == "inconclusive" and "a speed-up of parse would explain that" in faster.detail
    assert not any(change.regressed for change in (*faster.changes, *faster.application))
    assert diff(counted(BASE), counted(SLOWED)).verdict == "regressed"


def test_a_speed_up_does_not_hide_growth_that_it_cannot_explain():
    base = counted({"parse": 600, "price": 100, "render": 300})
    result = diff(base, counted({"parse": 100, "price": 420, "render": 480}))
    assert (result.verdict, result.detail.split()[0]) == ("regressed", "price")


def test_an_upgrade_from_a_python_that_names_no_classes_is_no_regression():
    base, new = counted({"total": 600, "render": 400}), counted({"Cart.total": 600, "render": 400})
    base.processes[0].python, new.processes[0].python = "3.10.14", "3.12.4"
    result = diff(base, new)
    assert (result.verdict, {change.points for change in result.changes}) == ("pass", {0})


@pytest.mark.parametrize("new", [{"parse": 20, "price": 50, "render": 29}, {}])
def test_too_few_samples_never_pass(new):
    result = diff(counted(BASE), counted(new, elapsed=1), max_regression=100)
    assert result.verdict == "inconclusive"
    assert "a verdict needs 100" in result.detail


def test_a_pass_says_what_it_could_not_have_seen():
    assert "growth under about 6 points can go unseen" in diff(counted(BASE), counted(BASE)).detail


@pytest.mark.parametrize("side", ["base", "new"])
def test_missing_members_never_pass(side):
    missing = [MissingMember(node_id="node-2", pid=5, code="agent_unreachable")]
    result = diff(counted(BASE), counted(BASE), **{f"{side}_missing": missing})
    assert (result.verdict, getattr(result, side).missing) == ("inconclusive", missing)


def test_dumps_never_pass():
    assert diff(dumped([app("a")], pid=1), dumped([app("a")], pid=1)).verdict == "inconclusive"


def test_waiting_for_a_core_is_not_a_regression_but_more_cpu_time_is():
    def load(factor, **kernel):
        return counted({name: round(count * factor / 10) for name, count in BASE.items()}, **kernel)

    base = load(3, cpu_seconds=3.0, run_queue_seconds=0.0)
    assert diff(base, load(9, cpu_seconds=3.0, run_queue_seconds=6.0)).verdict == "inconclusive"
    crowded = diff(base, load(4.8, cpu_seconds=3.0, run_queue_seconds=1.8))
    assert (crowded.verdict, [warning.code for warning in crowded.warnings]) == ("pass", ["crowded_node"])
    assert diff(base, load(7, cpu_seconds=7.0, run_queue_seconds=0.0)).verdict == "regressed"
    assert diff(base, counted(SLOWED, cpu_seconds=2.0, run_queue_seconds=8.0)).verdict == "regressed"


def test_waking_on_a_crowded_node_is_not_a_regression_but_new_work_is():
    base = counted({"work": 600}, cpu_seconds=6.0, run_queue_seconds=0.0)
    counts = {"work": 550, "other": 100}
    assert diff(base, counted(counts, cpu_seconds=5.5, run_queue_seconds=1.0)).verdict == "pass"
    assert diff(base, counted(counts, cpu_seconds=6.5, run_queue_seconds=0.0)).verdict == "regressed"


def test_skewed_shares_of_a_crowded_sleeper_need_the_kernels_counts():
    base = counted({"a": 100, "b": 400}, cpu_seconds=4.0, run_queue_seconds=1.0)
    assert (
        diff(base, counted({"a": 300, "b": 200}, cpu_seconds=4.0, run_queue_seconds=1.0)).verdict
        == "inconclusive"
    )
    assert (
        diff(base, counted({"a": 300, "b": 400}, cpu_seconds=5.6, run_queue_seconds=1.4)).verdict
        == "regressed"
    )


def test_a_process_that_is_always_running_is_no_sleeper_whatever_the_kernel_counted():
    kernel = {"cpu_seconds": 0.5, "run_queue_seconds": 6.5}
    assert diff(counted(BASE, **kernel), counted(SLOWED, **kernel)).verdict == "regressed"


def test_large_growth_in_noisy_samples_does_not_pass():
    base, new = counted(BASE, variance_inflation=40.0), counted(SLOWED, variance_inflation=20.0)
    assert diff(base, new).verdict == "inconclusive"
    assert "parse seems to have grown by 30 points" in diff(base, new).detail


def test_more_idle_time_in_a_wall_profile_is_not_a_regression():
    def wall(busy):
        select = StackFrame("EpollSelector.select", f"{STDLIB}/selectors.py", 468)
        return process({"MainThread": [([app("query")], busy), ([select], 1000 - busy)]}, kind="wall")

    assert (diff(wall(600), wall(200)).verdict, diff(wall(200), wall(600)).verdict) == ("pass", "regressed")


def with_parked_threads(counts, parked, ticks=1000):
    pool = {f"pool{number}": [(EVENT_WAIT, ticks)] for number in range(parked)}
    main = [([app(name)], count) for name, count in counts.items()]
    return process({"MainThread": main, **pool}, kind="wall", elapsed=ticks / 100)


def test_parked_threads_neither_hide_a_regression_nor_are_one():
    base = with_parked_threads(BASE, 20)
    result = diff(base, with_parked_threads(SLOWED, 20))
    assert (result.verdict, result.changes[0].points) == ("regressed", 30)
    assert diff(base, with_parked_threads(BASE, 30)).verdict == "pass"


def test_many_threads_do_not_make_up_for_few_ticks():
    brief = with_parked_threads({"parse": 50}, 20, ticks=50)
    assert diff(brief, brief).verdict == "inconclusive"


def test_memory_is_compared_in_bytes():
    def memory(cache, **options):
        return counted({"cache": cache, "small": 1000}, kind="memory", **options)

    result = diff(memory(10 * MIB), memory(30 * MIB, elapsed=20))
    assert (result.verdict, result.unit, significant(result)) == ("regressed", "bytes", ["cache"])
    assert (result.changes[0].base_value, result.changes[0].new_value) == (10 * MIB, 30 * MIB)
    assert [warning.code for warning in result.warnings] == ["durations_differ"]
    assert diff(memory(10 * MIB), memory(10.2 * MIB)).verdict == "pass"
    assert diff(memory(1000), memory(9000)).verdict == "pass"
    assert diff(memory(MIB), counted({}, kind="memory")).verdict == "inconclusive"


def test_different_kinds_and_bad_limits_are_refused():
    peak = counted(BASE, kind="memory")
    for base, new, limit in [
        (counted(BASE), counted(BASE, kind="wall"), 5),
        (peak, replace(peak, leaks=True), 5),
        (peak, peak, -1),
        (peak, peak, float("nan")),
    ]:
        with pytest.raises(FleetprofError) as refusal:
            diff(base, new, max_regression=limit)
        assert refusal.value.code == "invalid_request"


@seeded
@given(profiles(), profiles())
def test_swapping_the_sides_mirrors_the_changes(one, other):
    other = replace(other, kind=one.kind, unit=one.unit)
    assert diff(one, one).verdict != "regressed"
    forward, backward = diff(one, other), diff(other, one)
    assert sorted((c.points, c.significant) for c in forward.changes) == sorted(
        (-c.points, c.significant) for c in backward.changes
    )


def test_only_torn_stacks_on_one_side_make_the_sampling_differ():
    paused, exact, torn = (drawn(random.Random(1), fifty(0.2)) for _ in range(3))
    for profile, mode in ((paused, "pausing"), (exact, "nonpausing"), (torn, "nonpausing")):
        profile.processes[0].segments[0].mode = mode
    torn.warnings.append(Notice(code=WarningCode.TORN_STACKS, detail=""))

    assert not diff(paused, exact).warnings
    assert [warning.code for warning in diff(exact, torn).warnings] == ["sampling_differs"]
