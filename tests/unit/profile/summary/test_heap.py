"""The answer of a census, and of a memory profile that explains little."""

import pytest

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.formats.catalog import DIFF_RENDERERS, RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.report import Report
from fleetprof.formats.shared.wording import overview
from fleetprof.profile import result
from fleetprof.profile.census import CensusType
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.narrow import narrow
from fleetprof.profile.samples import SampleRun, StackFrame
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.heap_profiles import MIB, census
from support.profiles import merge, render


def profile_of(kind, size, **process):
    thread = Thread(thread_id=0, runs=[SampleRun(0, 1, size)])
    processes = [ProfiledProcess(pid=1, threads=[thread], **process)]
    return Profile(
        kind=kind, unit="bytes", frames=[StackFrame("f", "a.py", 0)], stacks=[(0,)], processes=processes
    )


def details(profile):
    return {finding.code: finding.detail for finding in summarize(profile).findings}


@pytest.mark.parametrize(
    ("holder", "start"),
    [
        ({}, "shop.cache.RESULTS, a dict of 1.2 million entries, holds 710.0 MiB, 71% of the heap."),
        ({"type": "Order", "entries": None}, "shop.cache.RESULTS, an Order, holds"),
        ({"instances": 40}, "shop.cache.RESULTS, a dict in each of 40 places, holds"),
        ({"root": "none"}, "Objects that no Python variable leads to"),
    ],
)
def test_a_large_holder_is_described(holder, start):
    assert details(census(holder=holder))["large_holder"].startswith(start)


@pytest.mark.parametrize("healthy", [census(held=3, rest=4, rss=20), census(held=50, rest=950)])
def test_a_small_holder_is_no_finding(healthy):
    assert details(healthy) == {}


def test_the_overview_compares_the_heap_with_rss():
    assert "1000.0 MiB in 35 objects, which explains 83% of an RSS of 1.2 GiB." in overview(
        summarize(census())
    )
    untouched = census(rss=400, untouched_bytes=700 * MIB)
    assert "(700.0 MiB of it not resident), which explains 75%" in overview(summarize(untouched))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({}, "2.9 GiB is native memory. While it grows, a memory profile with native"),
        ({"free_bytes": None}, "is native memory or free space in the allocator"),
        (
            {"free_bytes": 2500 * MIB},
            "2.4 GiB is free space in the allocator and 500.0 MiB is native memory. Free",
        ),
        ({"mapped_bytes": 3000 * MIB}, "is mapped files or shared memory. `pmap"),
    ],
)
def test_memory_elsewhere_comes_first_and_names_the_next_step(more, words):
    profile = census(rss=4000, **more)
    assert list(details(profile)) == ["memory_elsewhere", "large_holder"]
    assert words in details(profile)["memory_elsewhere"]
    use = summarize(profile).heap
    assert use.explained_bytes + use.free_bytes + use.mapped_bytes + use.native_bytes == 4000 * MIB


def test_a_partial_census_claims_nothing_about_the_rest():
    profile = census(rss=4000, partial=True)
    assert list(details(profile)) == ["large_holder"]
    assert details(profile)["large_holder"].endswith("of the part of the heap that was read.")
    assert overview(summarize(profile)).endswith("The census is partial.")


def test_a_merge_adds_up_its_processes():
    merged = merge("heap", [census(), census(held=90), census(held=1, holder={"path": "other"})])
    assert [(each.name, each.count, each.bytes // MIB) for each in summarize(merged).types] == [
        ("str", 15, 870),
        ("bytes", 90, 801),
    ]
    assert (
        "holds 800.0 MiB over 3 processes (710.0 MiB in the largest), 48%" in details(merged)["large_holder"]
    )
    assert merged.processes[0].census == census().processes[0].census


def test_a_large_merge_abridges_types_and_keeps_the_totals():
    one = census()
    one.processes[0].census.types += [CensusType(name=f"T{n}", count=1, bytes=1) for n in range(998)]
    merged = merge("heap", [one] * 60)
    assert [len(merged.processes[n].census.types) for n in (0, -1)] == [1000, 16]
    types = summarize(merged).types
    assert (types[0].bytes, types[-1].name) == (60 * 710 * MIB, "<other types>")
    assert sum(each.count for each in types) == 60 * (35 + 998)


@pytest.mark.parametrize("path", ["RESULTS", "shop.cache.RESULTS", "shop.cache.RESULTS[*]"])
def test_a_focus_shows_paths_in_place_of_the_whole_heaps_tables(path):
    report = Report(narrow(census(), focus=path))
    assert (report.summary.holders, report.summary.types, report.summary.findings) == ([], [], [])
    assert b"100.0%  710.0 MiB  shop.cache.RESULTS[*]: bytes" in RENDERERS["text"](report)
    with pytest.raises(FleetprofError, match="has no path"):
        narrow(census(), focus=f"{path}x")


def test_an_outlier_is_named_by_its_holder_and_a_partial_census_is_no_peer():
    def outliers(**peers):
        members = [
            census(held=10, pid=1),
            *(census(held=10, pid=pid, **peers) for pid in (2, 3)),
            census(pid=4),
        ]
        return [(one.detail, one.next_command) for one in summarize_batch(merge("heap", members)).outliers]

    assert outliers() == [
        (
            "pid 4 holds 710.0 MiB in shop.cache.RESULTS; its peers hold 10.0 MiB.",
            "fleetprof show ID --focus shop.cache.RESULTS",
        )
    ]
    assert outliers(partial=True) == []


@pytest.mark.parametrize(
    ("new", "verdict", "words"),
    [
        (census(held=1000, rss=1500), "regressed", "shop.cache.RESULTS grew by 22.5 points, from 710.0 MiB"),
        (census(held=711), "pass", "No holder grew by more than 5 points.$"),
        (census(rss=3000), "pass", "But RSS grew from 1.2 GiB to 2.9 GiB, outside Python's objects"),
        (census(held=5, partial=True), "inconclusive", "lower bounds"),
    ],
)
def test_a_diff_speaks_of_holders(new, verdict, words):
    changes = diff(census(), new)
    assert (changes.verdict, changes.application) == (verdict, [])
    assert words in changes.detail + "$"


def test_paths_that_only_the_larger_heap_folds_are_no_change():
    changes = diff(census(held=10, small=[0.25] * 20), census(held=8000))
    assert [each.function for each in changes.holders if each.significant] == ["shop.cache.RESULTS"]
    assert [each.function for each in changes.changes if each.significant] == ["shop.cache.RESULTS[*]: bytes"]


@pytest.mark.parametrize("format", ["text", "markdown", "svg"])
def test_the_formats_use_no_words_for_code_and_keep_names_as_text(format):
    base, new = (
        census(held=held, holder={"path": "shop.cache.A\x1b", "type": "B\x1b"}) for held in (300, 700)
    )
    one, two = RENDERERS[format](Report(new)), DIFF_RENDERERS[format](DiffReport(diff(base, new), base, new))
    for text in (one.decode().lower(), two.decode().lower()):
        assert "shop.cache.a" in text
        assert not [
            word for word in ("function", "your code", "sample", "allocation", "\x1b") if word in text
        ]


def test_a_batch_of_a_later_kind_is_refused_and_its_summary_can_be_printed():
    with pytest.raises(FleetprofError, match="newer version"):
        merge("later", [])
    assert "1.0 MiB of later" in overview(
        summarize(profile_of("gil", MIB)).model_copy(update={"kind": "later"})
    )


def test_a_census_is_stored_whole():
    assert result.Result(result.pack(census())).profile() == census()


@pytest.mark.parametrize(
    ("growth", "traced", "is_warned", "words"),
    [
        (
            8 * MIB,
            768,
            True,
            "RSS grew by 8.0 MiB, and this profile explains only 768 B, so it names no culprit.",
        ),
        (80 * MIB, 10 * MIB, True, "explains only 10.0 MiB"),
        (0, 768, True, "saw only 768 B"),
        (8 * MIB, 7 * MIB, True, None),
        # The growth was in mapped files.
        (8 * MIB, 768, False, None),
    ],
)
def test_a_memory_profile_that_explains_little_names_no_culprit(growth, traced, is_warned, words):
    profile = profile_of("memory", traced, rss_before=100 * MIB, rss_after=100 * MIB + growth)
    profile.warnings = [Notice(code="unexplained_growth", detail="RSS grew by 7.9 MiB.")] * is_warned
    for format in ("brief", "text", "markdown", "viewer"):
        assert render(format, profile).count(b"RSS grew") == is_warned
    summary = summarize(profile)
    [finding] = summary.findings or [None]
    if words is None:
        assert summary.application and (finding is None or finding.code == "large_allocation")
        return
    assert (finding.code, summary.application, summary.lines) == ("memory_elsewhere", [], [])
    assert words in finding.detail
    assert finding.next_command == "fleetprof memory --pid 1 --trace-python-allocators"
    profile.trace_python_allocators = True
    assert summarize(profile).findings[0].next_command == "fleetprof heap --pid 1"
