import pytest

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.formats.brief import brief_text
from fleetprof.formats.text import summary_text
from fleetprof.profile.model import Dump
from fleetprof.profile.summary.lines import lines_by_name
from fleetprof.profile.summary.summarize import summarize
from support.fleet_profiles import app, idle_pool_worker, process
from support.own_code import ITERATE, slow_view, with_source
from support.profiles import AWKWARD_NAMES, merge, render


def rows(profile, name):
    [function] = lines_by_name(profile, name)
    return [(line.line, line.total_share, line.calls, line.source) for line in function.lines]


def test_any_function_has_its_value_by_line():
    profile = with_source(slow_view(), 42, "return total")

    assert rows(profile, "serialize") == [
        (41, 0.79, "QuerySet.__iter__", None),
        (42, 0.07, None, "return total"),
    ]
    assert [row[:2] for row in rows(profile, "__iter__")] == [(400, 0.79)]


def test_a_recursive_line_counts_once():
    profile = process({"t": [([app("walk", 3), app("walk", 3), app("walk", 5)], 10)]})
    assert rows(profile, "walk") == [(3, 1.0, "walk", None), (5, 1.0, None, None)]


def test_a_mistyped_name_is_refused_with_similar_ones():
    with pytest.raises(FleetprofError) as refusal:
        lines_by_name(slow_view(), "serialise")
    assert "Similar: serialize" in refusal.value.remedy


@pytest.mark.parametrize(("other", "kept"), [("old", "old"), ("new", None)])
def test_a_batch_has_a_lines_text_only_if_its_members_agree(other, kept):
    members = [with_source(slow_view(pid=pid), 41, text) for pid, text in enumerate(["old", other], 1)]
    assert rows(merge("cpu", members), "serialize")[0][3] == kept


def test_a_member_that_did_not_sample_a_line_does_not_remove_its_text():
    sampled, only_dumped = with_source(slow_view(pid=1), 41, "text"), slow_view(pid=2)
    [thread] = only_dumped.processes[0].threads
    at_line = [run for run in thread.runs if any(f.line == 41 for f in only_dumped.frames_of(run.stack))]
    thread.runs = [run for run in thread.runs if run not in at_line]
    thread.dump = Dump(stack=at_line[0].stack, active=False, owns_gil=False)
    for members in ([sampled, only_dumped], [only_dumped, sampled]):
        [function] = lines_by_name(merge("cpu", members), "serialize")
        assert [line.source for line in function.lines] == ["text", None]
        assert function.source_missing == "Some lines of this file have no source text."


def test_source_stays_text_in_a_terminal():
    plain, awkward = (
        render("text", with_source(slow_view(), 41, text)) for text in ("x", "".join(AWKWARD_NAMES))
    )
    assert b"line 41    x  -> QuerySet.__iter__" in plain
    assert b"\x1b" not in awkward and awkward.count(b"\n") == plain.count(b"\n")


def test_a_forked_childs_time_is_not_that_of_the_line_that_started_it():
    child = [app("main", 3), *idle_pool_worker(reads=True)[1:]]
    profile = process({"parent": [([app("main", 5)], 10)], "child": [(child, 30)]})
    assert rows(profile, "main") == [(5, 0.25, None, None)]


def test_lines_that_are_asked_for_are_not_followed_by_the_tables():
    profile = slow_view()
    summary = summarize(profile)
    table = summary_text(summary).partition("Top functions")[2]
    assert table.count(" s  ") + table.count(" ms  ") == 20

    summary.lines = lines_by_name(profile, "serialize")
    text = summary_text(summary)
    assert text.startswith("Lines of serialize") and "Your code" not in text and "Top functions" not in text
    summary.warnings = [Notice(code="few_samples", detail="Too few.")]
    for text in (summary_text(summary), brief_text(summary)):
        assert text.startswith("Lines of serialize") and "Warning: Too few." in text


def test_a_special_method_without_its_class_is_named_with_its_file():
    profile = process({"t": [([app("serialize"), ITERATE._replace(function="__iter__")], 10)]})
    assert b"100% of it in __iter__ (django/db/models/query.py)" in render("text", profile)
