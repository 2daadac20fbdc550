"""A message as the headers and the body that each format of destination takes."""

import base64
import hmac
import html
import json
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fleetprof.common.text import shorten
from fleetprof.formats.shared.markup import LIVE_IN_CHAT
from fleetprof.model.destinations import Answer, Message, signing_key
from fleetprof.store.destinations import Receiver

_SLACK_TEXT_LENGTH = 3000
_ZERO_WIDTH_SPACE = "\u200b"
_EMPHASIS = re.compile(r"[*~`]|(?<![^\W_])_|_(?![^\W_])")
_LOOK_ALIKES = {"*": "\u2217", "~": "\u223c", "`": "\u02cb", "_": "\uff3f"}


class Envelope(NamedTuple):
    body: bytes
    headers: dict[str, str]


class EnvelopeFormat(NamedTuple):
    wrap: Callable[[Receiver, str, Message], Envelope]
    # The least time between two messages to one destination.
    pause_seconds: float


def _standard_webhook(receiver: Receiver, id: str, message: Message) -> Envelope:
    body, timestamp = message.model_dump_json().encode(), str(int(time.time()))
    signed = f"{id}.{timestamp}.".encode() + body
    signature = base64.b64encode(hmac.digest(signing_key(receiver.secret or ""), signed, "sha256")).decode()
    return Envelope(
        body, {"webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": f"v1,{signature}"}
    )


def _slack(receiver: Receiver, id: str, message: Message) -> Envelope:
    answer = message.data
    context = [answer.target, answer.trigger.detail if answer.trigger and answer.rule else ""]
    link = f"<{html.escape(answer.url, quote=False).replace('|', '%7C')}|{_title(answer)}>"
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": {"type": "mrkdwn", "text": f"*{link}*", "verbatim": True}},
        {"type": "section", "text": _plain([answer.headline, *answer.details])},
    ]
    if lines := [*filter(None, context), *(f"Warning: {notice.detail}" for notice in answer.warnings)]:
        blocks.append({"type": "context", "elements": [_plain(lines)]})
    # Notifications show `text`, and so do the chat servers that imitate Slack without its blocks.
    text = f"{link}: {_plain([_without_markup(answer.headline)])['text']}"
    body = {"text": text, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}
    return Envelope(json.dumps(body).encode(), {})


def _title(answer: Answer) -> str:
    """Names of rules and recorders are plain, so this needs no escaping."""
    if answer.rule:
        return f"Rule {answer.rule}"
    return f"Recorder {answer.recorder}" if answer.recorder else "fleetprof"


def _without_markup(text: str) -> str:
    """For a field that is always read as markup. Slack has no escapes, so signs become their look-alikes."""
    text = _EMPHASIS.sub(lambda sign: _LOOK_ALIKES[sign[0]], text)
    return LIVE_IN_CHAT.sub(lambda live: re.sub(r"[#!.:/-]", rf"\g<0>{_ZERO_WIDTH_SPACE}", live[0]), text)


def _plain(lines: list[str]) -> dict[str, Any]:
    """Escaping stops Slack's own markup. The spaces stop a bare @channel or URL from being recognised."""
    text = html.escape("\n".join(lines), quote=False)
    for start, rest in (("@", ""), (":", "//"), ("www", "."), ("]", "(")):
        text = text.replace(start + rest, start + _ZERO_WIDTH_SPACE + rest)
    return {"type": "plain_text", "text": shorten(text, _SLACK_TEXT_LENGTH), "emoji": False}


FORMATS = {"webhook": EnvelopeFormat(_standard_webhook, 0.0), "slack": EnvelopeFormat(_slack, 1.0)}
