"""The connections to Redis: asynchronous for the API, and blocking for the worker."""

from pathlib import Path
from typing import Annotated, Any, cast

import redis
import redis.asyncio
from pydantic import AfterValidator, Field
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from fleetprof.common.tls import check_ca_file
from fleetprof.profile.result import newer_format
from fleetprof.store import keys, scripts

# RESP2 gives the same replies on every version of Redis and Valkey.
_OPTIONS: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 2, "protocol": 2}


def _is_redis_url(url: str) -> str:
    try:
        options = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        # redis-py's own message can contain the password.
        raise ValueError("should look like redis://:PASSWORD@HOST:6379, rediss://… or unix:///PATH") from None
    try:
        # This opens no socket. It finds a wrong option now, instead of at the first command.
        redis.ConnectionPool(**options).make_connection()
    except (TypeError, redis.RedisError) as error:
        raise ValueError(f"has an option that doesn't go with its scheme: {error}") from None
    if ca_file := options.get("ssl_ca_certs"):
        check_ca_file(Path(ca_file))
    return url


RedisUrl = Annotated[
    str,
    AfterValidator(_is_redis_url),
    Field(description="redis://:PASSWORD@HOST:PORT, rediss://… for TLS, or unix:///PATH.", repr=False),
]


def check_format(subject: str, found: bytes | int | None) -> None:
    if found is not None and int(found) > keys.FORMAT_VERSION:
        raise newer_format(subject, int(found), keys.FORMAT_VERSION)


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0), **_OPTIONS)


class Database:
    """The API's connection."""

    def __init__(self, url: str) -> None:
        # One retry, for a pooled connection that Redis has closed. Every operation is safe to repeat.
        retry = AsyncRetry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        pool = redis.asyncio.BlockingConnectionPool.from_url(url, max_connections=32, retry=retry, **_OPTIONS)
        self.redis = redis.asyncio.Redis.from_pool(pool)
        self._script = self.redis.register_script(scripts.SOURCE)

    async def run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        with scripts.translated_errors():
            return await self._script(args=scripts.arguments(operation, request, *blobs))

    async def command(self, *arguments: str | bytes | int) -> Any:
        with scripts.translated_errors():
            return await cast(Any, self.redis).execute_command(*arguments)

    async def check(self) -> None:
        """Raises unless Redis answers and holds data that this version can read."""
        check_format("store", await self.command("GET", keys.FORMAT))

    async def close(self) -> None:
        await self.redis.aclose()


class Repository:
    """The base of the classes that each read and write one kind of data."""

    def __init__(self, database: Database) -> None:
        self._database = database
