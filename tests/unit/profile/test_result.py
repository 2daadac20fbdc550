import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetprof.common.errors import FleetprofError
from fleetprof.profile.result import Result, pack
from support.profiles import profiles, seeded, shop

PACKED = pack(shop(), {"page": b"x" * 10_000})


@seeded
@given(profiles(), st.dictionaries(st.sampled_from(["memray", "page", "é"]), st.binary()))
def test_round_trip(profile, attachments):
    result = Result(pack(profile, attachments))
    assert result.profile() == profile
    assert {name: result.attachment(name) for name in attachments} == attachments
    assert result.attachment("absent") is None


@pytest.mark.parametrize("limit", ["max_bytes", "max_unpacked_bytes"])
def test_a_result_past_a_limit_is_not_packed(limit):
    with pytest.raises(FleetprofError, match="result_too_large"):
        pack(shop(), **{limit: 100})


def test_a_part_past_the_limit_is_not_unpacked():
    result = Result(PACKED, max_unpacked_bytes=5000)
    assert result.profile() == shop()
    with pytest.raises(FleetprofError, match="unpacks to more than"):
        result.attachment("page")


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FleetprofError, match="Upgrade fleetprof"):
        Result(PACKED[:4] + b"\x63" + PACKED[5:])


@settings(seeded, max_examples=200)
@given(st.integers(0, len(PACKED) - 1), st.integers(0, 255), st.booleans())
def test_damage_is_reported_and_never_read_as_other_data(position, byte, cut):
    damaged = PACKED[:position] if cut else PACKED[:position] + bytes([byte]) + PACKED[position + 1 :]
    try:
        assert Result(damaged).profile() == shop()
    except FleetprofError as error:
        assert error.code == "unsupported_data"
