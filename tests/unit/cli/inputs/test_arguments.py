from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetprof import RequestRefused
from fleetprof.cli.inputs.arguments import mapping, seconds, timestamp


def test_a_duration_flag_takes_what_a_rules_file_takes():
    assert seconds("30 seconds", "-d") == 30
    with pytest.raises(RequestRefused, match="-d: 'soon' is not a duration"):
        seconds("soon", "-d")


def test_times_are_absolute_or_so_long_ago():
    assert timestamp("2026-03-01T14:00+02:00", "--since") == "2026-03-01T12:00:00+00:00"
    age = datetime.now(UTC) - datetime.fromisoformat(timestamp("2h", "--since"))
    assert age.total_seconds() == pytest.approx(7200, abs=60)


@pytest.mark.parametrize(("text", "in_utc"), [("14:00+02:00", "12:00"), ("9:30-05:00", "14:30")])
def test_a_time_of_day_may_have_an_offset(text, in_utc):
    assert timestamp(text, "--since").endswith(f"T{in_utc}:00+00:00")


def test_pairs():
    assert mapping(["a=b=c", "d=", "d="], "--tag") == {"a": "b=c", "d": ""}
    for pairs in (["a"], ["=b"], ["a=1", "a=2"]):
        with pytest.raises(RequestRefused, match="--tag"):
            mapping(pairs, "--tag")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text() | st.text("0123456789.-:+TZ msdh"))
def test_any_text_is_read_or_refused(text):
    for read, kind in ((seconds, float), (timestamp, str)):
        try:
            assert isinstance(read(text, "--flag"), kind)
        except RequestRefused as error:
            assert error.detail.startswith("--flag: ")
