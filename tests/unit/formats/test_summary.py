from hypothesis import given

from fleetprof.model.summary import Summary
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.summary.summarize import summarize
from support.profiles import profiles, render, seeded


@seeded
@given(profiles())
def test_round_trip(profile):
    assert Summary.model_validate_json(render("summary", profile)) == summarize(profile, NextSteps("the-id"))
