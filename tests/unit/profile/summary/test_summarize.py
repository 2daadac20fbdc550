import pytest
from hypothesis import given

from fleetprof.formats.shared.wording import quality_in_words
from fleetprof.model.summary import Quality, Summary
from fleetprof.profile.model import Segment
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import counted
from support.profiles import dump, merge, profiles, seeded, shop


def test_totals_and_no_batch_parts_for_one_profile():
    summary = summarize(shop())
    assert (summary.unit, summary.total, summary.samples) == ("seconds", 1.0, 100)
    assert (summary.threads, summary.groups, summary.outliers, summary.headline) == ([], [], [], "")


def test_rates_are_averaged_over_time():
    profile = shop()
    profile.processes[0].segments = [
        Segment(mode="pausing", elapsed=1, rate=100, ticks=90),
        Segment(mode="nonpausing", elapsed=3, rate=20, ticks=62),
    ]
    quality = summarize(profile).quality
    assert (quality.sampling, quality.rate, quality.achieved_rate) == ("mixed", 40, 38)


@pytest.mark.parametrize(
    ("elapsed", "achieved", "behind"), [(0.2, 50, False), (1, 75, False), (1, 50, True), (60, 85, True)]
)
def test_a_shortfall_that_random_intervals_explain_is_not_reported(elapsed, achieved, behind):
    quality = Quality(sampling="pausing", rate=100, achieved_rate=achieved, elapsed=elapsed, partial=False)
    assert ("intended" in quality_in_words(quality)) == behind


def test_a_dumps_frames_run_innermost_first_with_their_locals():
    main, jobs = summarize(dump()).threads
    assert [(frame.function, frame.locals) for frame in main.frames] == [
        ("dedupe", {"rows": "[1, 2]"}),
        ("<module>", {}),
    ]
    assert (main.waits_for, jobs.waits_for) == (None, "lock")


def test_rss_is_summed_only_where_every_process_has_it():
    members = [counted({"a": 1}, kind="memory", rss_before=10, rss_after=after) for after in (15, None)]
    memory = summarize(merge("memory", members)).memory
    assert (memory.measure, memory.rss_before, memory.rss_after) == ("peak", 20, None)


@seeded
@given(profiles())
def test_any_batchs_summary_survives_json(profile):
    summary = summarize_batch(merge(profile.kind, [profile] * 3))
    assert Summary.model_validate_json(summary.model_dump_json()) == summary
