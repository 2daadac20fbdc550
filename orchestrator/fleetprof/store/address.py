"""`--redis-url`: one Redis, or the Sentinels that know which Redis is the primary."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url

from fleetprof.common.tls import check_ca_file

_SENTINEL_SCHEMES = {"redis+sentinel": "redis", "rediss+sentinel": "rediss"}
_SENTINEL_PORT = 26379
# A Sentinel that takes longer is skipped for the next one.
_SENTINEL_SECONDS = 1.0
URL_FORMS = (
    "redis://:PASSWORD@HOST:6379, rediss://… for TLS, unix:///PATH, "
    "or redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME"
)


class SentinelAddress(NamedTuple):
    sentinels: list[tuple[str, int]]
    # What the Sentinels call the primary.
    name: str
    # redis-py's options for connections to the Sentinels, and to the primary.
    sentinel_options: dict[str, Any]
    primary_options: dict[str, Any]


def sentinel_address(url: str) -> SentinelAddress | None:
    """Returns None for the URL of one Redis."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in _SENTINEL_SCHEMES:
        return None
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, at, hosts = authority.rpartition("@")
    name, _, database = path.partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not (name and all(place.hostname for place in places) and (database or "0").isdigit()):
        raise ValueError("a host or the primary's name is missing")
    options = _options(f"{_SENTINEL_SCHEMES[scheme.lower()]}://{login}{at}/{database}?{query}")
    options["ssl"] = options.pop("connection_class", None) is not None
    # Sentinels share the primary's TLS settings, but have their own users.
    for_sentinels = {key: value for key, value in options.items() if key.startswith("ssl")}
    for_sentinels |= {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    for_sentinels |= dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    sentinels = [(place.hostname or "", place.port or _SENTINEL_PORT) for place in places]
    return SentinelAddress(sentinels, unquote(name), {**for_sentinels, "protocol": 2}, options)


def _options(url: str) -> dict[str, Any]:
    return dict(parse_url(url))  # type: ignore[no-untyped-call]


def check_url(url: str) -> str:
    try:
        address = sentinel_address(url)
        options = dict(address.primary_options) if address else _options(url)
    except ValueError:
        # redis-py's own message can contain the password.
        raise ValueError(f"should look like {URL_FORMS}") from None
    if address and options.pop("ssl"):
        options["connection_class"] = redis.SSLConnection
    try:
        # This opens no socket. It finds a wrong option now, instead of at the first command.
        redis.ConnectionPool(**options).make_connection()
    except (TypeError, redis.RedisError) as error:
        raise ValueError(f"has an option that doesn't go with its scheme: {error}") from None
    if ca_file := options.get("ssl_ca_certs"):
        check_ca_file(Path(ca_file))
    return url
