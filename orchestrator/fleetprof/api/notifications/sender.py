"""One attempt to deliver a message, and what its outcome means for the next."""

import asyncio
import random
import re
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from fleetprof._version import __version__
from fleetprof.api.notifications.envelopes import FORMATS, Envelope
from fleetprof.client.proxies import proxy_for
from fleetprof.common import tls
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.store.destinations import Attempt, Delivery, Receiver

TIMEOUT_SECONDS = 15.0
GIVE_UP_SECONDS = 86400.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 900.0
# Slack's replies are such words. Any other body is not shown, since it may repeat the URL.
_ERROR_WORD = re.compile(rb"[a-z]+(_[a-z]+){1,6}")
_GONE = 410


async def send(delivery: Delivery, site: str = "") -> Attempt:
    receiver, message = delivery.receiver, delivery.message.model_copy(deep=True)
    message.data.url = (site or receiver.site) + message.data.url
    format = FORMATS[receiver.format]
    try:
        reply, body = await _post(receiver, format.wrap(receiver, delivery.id, message))
    except FleetprofError as error:
        return Attempt(error.problem, format.pause_seconds, _retry_in(delivery.waited_seconds))
    if reply.is_success:
        return Attempt(pause=format.pause_seconds)
    detail = f"{receiver.host} answered HTTP {reply.status_code}"
    detail += f", {body.decode()}." if _ERROR_WORD.fullmatch(body) else "."
    if reply.is_redirect:
        detail += " Redirects are not followed."
    return Attempt(
        FleetprofError(ErrorCode.DELIVERY_FAILED, detail).problem,
        max(format.pause_seconds, _retry_after(reply.headers.get("retry-after", ""))),
        None if reply.status_code == _GONE else _retry_in(delivery.waited_seconds),
    )


@cache
def _trusted() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _post(receiver: Receiver, envelope: Envelope) -> tuple[httpx.Response, bytes]:
    """Returns the reply with the start of its body. No error repeats the URL."""
    headers = {"Content-Type": "application/json", "User-Agent": f"fleetprof/{__version__}"}
    headers |= {"Accept-Encoding": "identity", **envelope.headers}
    try:
        url = httpx.URL(receiver.url)
        proxy, verify = proxy_for(url), await asyncio.to_thread(_trusted)
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx.AsyncClient(
                verify=verify, proxy=proxy and proxy.server, trust_env=False, timeout=None
            ) as http,
            http.stream("POST", url, content=envelope.body, headers=headers) as reply,
        ):
            return reply, b"" if reply.is_success else await anext(reply.aiter_raw(), b"")
    except TimeoutError:
        reason = f"it didn't answer within {TIMEOUT_SECONDS:g} s"
    except FleetprofError:
        raise
    except Exception as error:
        # httpx lets through the errors of its URL, IDNA and SOCKS libraries.
        if problem := tls.explain(error, receiver.host, "the API's SSL_CERT_FILE"):
            raise FleetprofError(ErrorCode.DELIVERY_FAILED, *problem) from None
        is_network = isinstance(error, httpx.NetworkError | httpx.ProxyError) and str(error)
        reason = shorten(printable(str(error)), 200).rstrip(".") if is_network else type(error).__name__
    raise FleetprofError(ErrorCode.DELIVERY_FAILED, f"{receiver.host} can't be reached: {reason}.")


def _retry_in(waited_seconds: float) -> float | None:
    """Waiting half as long again as the message has waited so far makes the backoff exponential."""
    if waited_seconds > GIVE_UP_SECONDS:
        return None
    return min(max(waited_seconds / 2, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS) * random.uniform(
        1, 1.25
    )


def _retry_after(header: str) -> float:
    """It is a number of seconds, or a date."""
    with suppress(ValueError, TypeError, OverflowError):
        is_number = header.strip().isdecimal()
        seconds = (
            int(header) if is_number else (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        )
        return float(min(seconds, GIVE_UP_SECONDS))
    return 0.0
