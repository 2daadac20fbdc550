"""A diff carries its inputs' warnings, and its verdict doesn't rest on what they may have missed."""

from dataclasses import replace

import pytest

from fleetprof.common.errors import Notice
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.model import UnprofiledChild
from fleetprof.profile.samples import StackFrame
from support.fleet_profiles import app, counted, process
from support.heap_profiles import MIB, census
from support.profiles import merge

RENAMED = {"path": "<module>.<globals>.RESULTS"}
OLD, NEW = {"a": 500}, {"a": 500, "b": 499}
NATIVE = process({"MainThread": [([app("main"), app("a"), StackFrame("deflate", "libz.so.1", 0)], 500)]})


def warned(profile, code, detail="Some were left out."):
    profile.warnings.append(Notice(code=code, detail=detail))
    return profile


def exited(profile):
    profile.partial = True
    return warned(profile, "target_exited", "Pid 1 exited after 8.0 s of sampling.")


def with_child(counts, *, python, cpu_seconds=5.0, **options):
    detail = "Pid 2 is left out: another capture held it." if python else "Children that aren't Python are"
    child = UnprofiledChild(pid=2, command="", cpu_seconds=cpu_seconds, python=python)
    return warned(counted(counts, children=[child], **options), "process_skipped", detail)


def short(counts, missing, code="undercounted"):
    return warned(counted(counts, cpu_seconds=sum(counts.values()) / 100 + missing), code)


def two_processes(kind):
    return merge(kind, [counted(OLD, kind=kind), counted({"b": 500}, pid=2, kind=kind)])


def too_large(sizes, elapsed):
    return warned(traced(sizes, elapsed=elapsed, partial=True), "capture_too_large")


def changed(**fields):
    return warned(census(**fields), "heap_changed")


def traced(sizes, **fields):
    profile = replace(counted(sizes), kind="memory", unit="bytes", **fields)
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
        (too_large({"a": 5}, 2), too_large({"a": 5, "b": 50}, 9), "inconclusive", "the base may"),
        (too_large({"a": 5}, 9), too_large({"a": 5, "b": 50}, 8), "regressed", "b ("),
        (exited(traced({"a": 5})), traced({"a": 50}), "regressed", "from 5.0 MiB"),
        (warned(traced({"a": 5}), "native_unavailable"), traced({"a": 50}), "regressed", "from 5.0 MiB"),
        (census(held=300), changed(), "regressed", "RESULTS grew"),
        (short(OLD, 5), counted(NEW), "inconclusive", "b seems"),
        (short(OLD, 1), counted(NEW), "regressed", "b ("),
        (short(OLD, 5), short(NEW, 5), "regressed", "b ("),
        (short(OLD, 5, "gil_only"), counted(NEW), "inconclusive", "b seems"),
        (short(OLD, 1, "gil_only"), counted(NEW), "regressed", "b ("),
        (with_child(OLD, python=False), counted(NEW), "regressed", "b ("),
        (with_child(OLD, python=False, kind="wall"), two_processes("wall"), "regressed", "b ("),
        (with_child(OLD, python=True, kind="wall"), two_processes("wall"), "inconclusive", "b seems"),
        (with_child(OLD, python=True), two_processes("cpu"), "inconclusive", "b seems"),
        (with_child(OLD, python=True, cpu_seconds=0.1), two_processes("cpu"), "regressed", "b ("),
        (with_child(OLD, python=True), with_child(NEW, python=True), "regressed", "b ("),
        (warned(counted(OLD), "native_unavailable"), NATIVE, "inconclusive", "deflate seems"),
        (warned(counted(OLD), "native_unavailable"), counted(NEW), "regressed", "b ("),
        (exited(counted(OLD, elapsed=5)), counted(NEW), "regressed", "b ("),
        (replace(counted(OLD, elapsed=5), partial=True), counted(NEW), "inconclusive", "b s"),
        (replace(counted(OLD, elapsed=9), partial=True), counted(NEW), "regressed", "b ("),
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
