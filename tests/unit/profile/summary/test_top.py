import pytest
from hypothesis import given

from fleetprof.profile.tables.top import top_functions
from support.fleet_profiles import app, process
from support.profiles import LOADS, profiles, seeded, shop


def test_functions_come_by_self_value_then_total():
    assert [(top.function, top.self_share, top.total_share) for top in top_functions(shop(), 4)] == [
        ("dedupe", 0.6, 0.6),
        ("loads", 0.3, 0.3),
        ("checkout", 0.1, 0.7),
        ("<module>", 0, 0.7),
    ]


def test_a_function_is_one_entry_with_its_hottest_line():
    (only,) = top_functions(process({"t": [([app("f", 1)], 30), ([app("f", 2)], 50), ([app("f", 3)], 20)]}))
    assert (only.line, only.self_value, only.caller) == (2, 1.0, None)


def test_recursion_counts_once_and_is_not_its_own_caller():
    first = top_functions(process({"t": [([app("main", 9), app("f"), app("f"), app("f")], 100)]}))[0]
    assert (first.total_value, first.caller.function, first.caller.line) == (1.0, "main", 9)


def test_the_caller_is_the_applications_heaviest():
    inner = LOADS._replace(function="decode")
    first = top_functions(process({"t": [([app("a"), LOADS, inner], 1), ([app("b"), LOADS, inner], 2)]}))[0]
    assert (first.function, first.application, first.caller.function) == ("decode", False, "b")


@seeded
@given(profiles())
def test_self_values_add_up_to_the_whole(profile):
    top = top_functions(profile)
    assert sum(each.self_value for each in top) == pytest.approx(sum(run.weight for run in profile.totals()))
    assert all(0 <= each.self_share <= each.total_share <= 1 for each in top)
