from fleetprof.cli.output.top_view import top_view
from fleetprof.common.errors import Notice
from fleetprof.profile.summary.summarize import summarize
from support.profiles import shop


def test_it_shows_each_kind_of_warning_once_but_leaves_few_samples_to_its_title():
    summary = summarize(shop())
    summary.warnings = [
        Notice(code="few_samples", detail="Only 30 samples."),
        *(Notice(code="approximate_shares", detail=f"Pid {pid} has cut stacks.") for pid in (1, 2)),
    ]
    view = top_view(summary, 24, 110).plain

    assert view.count("has cut stacks") == 1
    assert "Only 30" not in view
