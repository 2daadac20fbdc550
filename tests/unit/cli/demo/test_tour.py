from unittest.mock import MagicMock

import pytest

from fleetprof.cli.demo.tour import _Tour

HUNG = {"function": "ask_payment_gateway", "file": "shop.py", "line": 38, "pid": 7}
CLEAR = {"groups": ["idle", "hung"], "outliers": [HUNG]}
BLURRED = {"groups": ["idle", "hung", "in a timer"], "outliers": []}
WRONG = {"groups": ["idle", "hung"], "outliers": [{**HUNG, "function": "other"}]}


@pytest.mark.parametrize(
    ("dumps", "found"),
    [([CLEAR], True), ([BLURRED, CLEAR], True), ([BLURRED] * 3, False), ([WRONG], False)],
)
def test_the_demo_dumps_again_only_where_a_healthy_worker_was_busy(dumps, found):
    tour = _Tour(MagicMock(), MagicMock())
    tour._ask = MagicMock(side_effect=[({}, dump) for dump in dumps])
    assert (tour.hung()[0], tour._ask.call_count) == (found, len(dumps))
