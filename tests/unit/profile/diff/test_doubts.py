"""A diff carries its inputs' warnings, and its verdict doesn't rest on what they may have missed."""

import pytest

from fleetprof.common.errors import Notice
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.fleet.merge import merge
from support.fleet_profiles import counted
from support.heap_profiles import MIB, census

RENAMED = {"path": "<module>.<globals>.RESULTS"}


def warned(profile, code):
    profile.warnings.append(Notice(code=code, detail="Some were left out."))
    return profile


def changed(**fields):
    return warned(census(**fields), "heap_changed")


def traced(sizes, **fields):
    profile = counted(sizes).model_copy(update={"kind": "memory", "unit": "bytes", **fields})
    for _, thread in profile.threads():
        thread.runs = [run._replace(weight=run.samples * MIB) for run in thread.runs]
    return profile


@pytest.mark.parametrize(
    ("base", "new", "verdict", "words"),
    [
        (changed(holder=RENAMED), census(), "inconclusive", "a census missed some objects"),
        (census(), changed(holder=RENAMED), "inconclusive", "a census missed some objects"),
        (census(holder=RENAMED), census(), "inconclusive", "under another name"),
        (census(held=0, skipped_objects=1), census(), "inconclusive", "the base skipped some objects"),
        (changed(held=300), census(), "inconclusive", "a census missed some objects"),
        (census(), changed(rss=3000), "inconclusive", "may have missed some growth"),
        (changed(), changed(), "pass", "No holder grew"),
        # A busy process's heap always changes. RSS confirms these two.
        (changed(held=300, rss=800), changed(), "regressed", "RESULTS grew by 41.0 points, from 300.0 MiB"),
        (changed(held=0, rss=500), changed(), "regressed", "The heap grew by 71.0 points, from 290.0 MiB"),
        (census(held=0), census(), "regressed", "from 0 B"),
        (warned(traced({"a": 5}), "capture_too_large"), traced({"a": 50}), "inconclusive", "the base may"),
        (traced({"a": 5}), traced({"a": 50}, trace_python_allocators=True), "inconclusive", "the base may"),
        (traced({"a": 5}), traced({"a": 5}, partial=True), "inconclusive", "may have missed some growth"),
        (traced({"a": 5}, partial=True), traced({"a": 50}, partial=True), "regressed", "from 5.0 MiB"),
        (
            warned(counted({"a": 999}), "undercounted"),
            counted({"a": 500, "b": 499}),
            "inconclusive",
            "b seems",
        ),
        (warned(counted({"a": 999}), "rate_capped"), counted({"a": 500, "b": 499}), "regressed", "from 0 to"),
    ],
)
def test_a_verdict_rests_only_on_what_both_sides_saw(base, new, verdict, words):
    result = diff(base, new)
    assert (result.verdict, words in result.detail) == (verdict, True), result.detail
    if verdict != "regressed":
        assert not any(each.regressed for each in (*result.holders, *result.application, *result.changes))


@pytest.mark.parametrize("format", sorted(DIFF_RENDERERS))
def test_each_format_has_the_warnings_of_both_sides(format):
    base, new = changed(), merge("heap", [census(), changed(pid=2)])
    text = DIFF_RENDERERS[format](DiffReport(diff(base, new), base, new)).decode()
    assert "Base: Some were left out." in text
    assert "New: In 1 of 2 members: Some were left out." in text
