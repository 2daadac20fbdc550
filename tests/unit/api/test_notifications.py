import asyncio
import json
import re
import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from fleetprof.api.notifications import sender
from fleetprof.api.notifications.envelopes import FORMATS
from fleetprof.model.destinations import Answer, DestinationSpec, Message
from fleetprof.store.destinations import Delivery, Receiver
from support import receiver as receivers

HOSTILE = "<!channel> <@U123> @here <https://evil.test|click> www.evil.test [x](http://evil.test) &lt;"
HOSTILE += " *bold* _slanted_ ~struck~ `code` #general :fire: evil.com all_reduce"


def delivery(address, waited=0, **answer):
    message = Message(
        type="capture.finished", timestamp=datetime.now(UTC), data=Answer(**{"headline": "x", **answer})
    )
    return Delivery(
        Receiver(name="chat", format="slack", url=address, secret=None, site=""), "id", message, waited
    )


def test_a_targets_text_cant_mention_or_link_in_slack():
    text = {"headline": HOSTILE, "details": [HOSTILE] * 99, "target": HOSTILE}
    more = {"trigger": {"type": "alert", "detail": HOSTILE}, "warnings": [{"code": "x", "detail": HOSTILE}]}
    receiver, id, message, _ = delivery("", rule="slow", url="https://ours.test/batches/1", **text, **more)
    body = json.loads(FORMATS["slack"].wrap(receiver, id, message).body)

    title, answer, context = body["blocks"]
    assert title["text"]["text"] == "*<https://ours.test/batches/1|Rule slow>*"
    assert answer["text"]["type"] == context["elements"][0]["type"] == "plain_text"
    for shown in (answer["text"]["text"], context["elements"][0]["text"], body["text"].partition(">: ")[2]):
        assert not re.search(r"[<>]|@\w|://|www\.|\]\(", shown)
        assert "&amp;lt;" in shown and len(shown) <= 3000
    assert not re.search(r"[*~`]|\b_|#\w|:fire:|evil\.com", body["text"])
    assert "all_reduce" in body["text"]


@pytest.mark.parametrize(
    ("header", "pause"),
    [("120", 120), (timedelta(minutes=10), 600), ("9" * 400, 86400), ("soon", 1), (timedelta(days=-1), 1)],
)
def test_retry_after_pauses_the_destination(header, pause):
    text = header if isinstance(header, str) else format_datetime(datetime.now(UTC) + header, usegmt=True)
    with receivers.Receiver() as server:
        server.otherwise = receivers.Reply(429, [("Retry-After", text)])
        assert asyncio.run(sender.send(delivery(server.url))).pause == pytest.approx(pause, rel=0.05)


def test_retries_back_off_and_end_after_a_day():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/secret"
        attempts = [asyncio.run(sender.send(delivery(url, waited))) for waited in (0, 60, 9000, 90_000)]

    assert [attempt.retry_in for attempt in attempts] == [
        *(pytest.approx(s, rel=0.26) for s in (2, 30, 900)),
        None,
    ]
    assert "can't be reached" in attempts[0].failure.detail and "secret" not in attempts[0].failure.detail


def test_a_receiver_that_never_answers_times_out(monkeypatch):
    monkeypatch.setattr(sender, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        attempt = asyncio.run(sender.send(delivery(f"http://127.0.0.1:{silent.getsockname()[1]}/")))
    assert "didn't answer within" in attempt.failure.detail and attempt.retry_in


def test_slacks_address_gets_slacks_form():
    assert DestinationSpec(name="chat", url=" https://hooks.slack.com/services/x\n").format == "slack"
