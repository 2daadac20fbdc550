import pytest
from pydantic import TypeAdapter, ValidationError

from fleetprof.model.amount_fields import Bytes, Seconds, Share


@pytest.mark.parametrize(
    ("amount", "text", "expected"),
    [
        (Seconds, 10, 10),
        (Seconds, "10", 10),
        (Seconds, "10.", 10),
        (Seconds, ".5s", 0.5),
        (Seconds, "500ms", 0.5),
        (Seconds, " 2 MIN ", 120),
        (Seconds, "30 seconds", 30),
        (Seconds, "1m30s", 90),
        (Seconds, "1m30", 90),
        (Seconds, "1 hour 30 minutes", 5400),
        (Seconds, "1d1h1m1s500ms", 90061.5),
        (Bytes, "200MiB", 200 * 2**20),
        (Bytes, "1.5 GB", 15 * 10**8),
        (Bytes, "2Gi", 2**31),
        (Share, "90%", 0.9),
        (Share, "0.9", 0.9),
    ],
)
def test_amounts(amount, text, expected):
    assert TypeAdapter(amount).validate_python(text) == expected


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        *((Seconds, text) for text in ("", "s", "-1", "1 2", "1x", "1e3", "nan", "1..2", "1,5s", True, None)),
        (Bytes, "1G1M"),
        pytest.param(Bytes, "9" * 400, id="huge"),
        (Share, "5%5"),
    ],
)
def test_what_is_not_an_amount(amount, text):
    with pytest.raises(ValidationError, match="should be"):
        TypeAdapter(amount).validate_python(text)
