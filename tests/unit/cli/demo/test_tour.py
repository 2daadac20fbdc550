from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from fleetprof.cli.demo.tour import _Tour


def dump(groups, *outliers):
    named = [SimpleNamespace(function=function, file="shop.py", line=38, pid=7) for function in outliers]
    return SimpleNamespace(groups=groups, outliers=named)


CLEAR = dump(["idle", "hung"], "ask_payment_gateway")
NO_OUTLIER = dump(["idle", "hung", "in a timer"])
WRONG = dump(["idle", "hung"], "other")


@pytest.mark.parametrize(
    ("dumps", "found"),
    [([CLEAR], True), ([NO_OUTLIER, CLEAR], True), ([NO_OUTLIER] * 3, False), ([WRONG], False)],
)
def test_the_demo_dumps_again_only_if_a_healthy_worker_was_busy(dumps, found):
    tour = _Tour(MagicMock(), MagicMock(), keep=False)
    tour._show = MagicMock()
    tour._show.return_value.summary.side_effect = dumps
    assert (tour.find_hang().passed, tour._show.call_count) == (found, len(dumps))
