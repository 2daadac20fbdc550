"""The connections to Redis: asynchronous for the API, and blocking for the worker."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, cast

import redis
import redis.asyncio
from pydantic import AfterValidator, Field
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleetprof.profile.result import newer_format
from fleetprof.store import keys, scripts
from fleetprof.store.address import URL_FORMS, check_url, sentinel_address

# RESP2 gives the same replies on every version of Redis and Valkey.
_OPTIONS: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 2, "protocol": 2}
_MAX_CONNECTIONS = 32
_ASK_SENTINELS_SECONDS = 0.25
# Sentinels that don't answer may take a second each, so they are then asked less often.
_SILENT_SENTINELS_SECONDS = 5.0
# A subscription pings when it has been quiet this long, and ends if that brings no answer.
QUIET_SECONDS = 3.0

RedisUrl = Annotated[str, AfterValidator(check_url), Field(description=f"{URL_FORMS}.", repr=False)]


def check_format(subject: str, found: bytes | int | None) -> None:
    if found is not None and int(found) > keys.FORMAT_VERSION:
        raise newer_format(subject, int(found), keys.FORMAT_VERSION)


def connect(url: str) -> redis.Redis:
    options = {"retry": Retry(NoBackoff(), 0), **_OPTIONS}
    if (address := sentinel_address(url)) is None:
        return redis.Redis.from_url(url, **options)
    sentinel: Any = redis.Sentinel(address.sentinels, sentinel_kwargs=address.sentinel_options)
    return cast(redis.Redis, sentinel.master_for(address.name, **options | address.primary_options))


class PrimaryWatch:
    """When to ask the Sentinels for the primary, and how often it has moved.

    redis-py asks only when it connects. But a replaced primary may keep its connections and accept writes for
    another ten seconds, and those writes are lost.
    """

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self.has_sentinels = hasattr(pool, "sentinel_manager")
        self.demotions = 0
        self._ask_at = 0.0

    @property
    def epoch(self) -> object:
        """Changes when connections that were made earlier may lead to a former primary."""
        return self.demotions, self._pool.master_address if self.has_sentinels else None

    def take_turn(self) -> bool:
        """True if the Sentinels are due to be asked. Call `answered` if they do."""
        if not self.has_sentinels or time.monotonic() < self._ask_at:
            return False
        self._ask_at = time.monotonic() + _SILENT_SENTINELS_SECONDS
        return True

    def answered(self) -> None:
        self._ask_at = time.monotonic() + _ASK_SENTINELS_SECONDS


class _SentinelPool(redis.asyncio.SentinelConnectionPool, redis.asyncio.BlockingConnectionPool):  # type: ignore[misc]
    """Waits for a free connection, where redis-py's pool for Sentinel would fail."""


class Database:
    """The API's connection."""

    def __init__(self, url: str) -> None:
        # One retry, for a pooled connection that Redis has closed. Every operation is safe to repeat.
        retry = AsyncRetry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        options = {"max_connections": _MAX_CONNECTIONS, "retry": retry, **_OPTIONS}
        self._pool: Any
        if address := sentinel_address(url):
            sentinel = redis.asyncio.Sentinel(address.sentinels, sentinel_kwargs=address.sentinel_options)
            self._pool = cast(Any, _SentinelPool)(address.name, sentinel, **options | address.primary_options)
        else:
            self._pool = redis.asyncio.BlockingConnectionPool.from_url(url, **options)
        self.redis = redis.asyncio.Redis.from_pool(self._pool)
        self._primary = PrimaryWatch(self._pool)
        self._script = self.redis.register_script(scripts.SOURCE)

    async def run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        arguments = scripts.arguments(operation, request, *blobs)
        return await self._on_primary(lambda: self._script(args=arguments))

    async def command(self, *arguments: str | bytes | int) -> Any:
        return await self._on_primary(lambda: cast(Any, self.redis).execute_command(*arguments))

    async def _on_primary(self, send: Callable[[], Awaitable[Any]]) -> Any:
        with scripts.translated_errors():
            try:
                return await send()
            except redis.ResponseError as error:
                if not scripts.is_from_replica(error):
                    raise
            # After a failover, the same name or proxy leads new connections to the new primary.
            self._primary.demotions += 1
            await self._pool.update_active_connections_for_reconnect()
            await self._pool.disconnect(inuse_connections=False)
            return await send()

    async def check(self) -> None:
        """Raises unless Redis is the primary, accepts writes, and holds data that this version can read."""
        if self._primary.take_turn():
            # If no Sentinel answers, open connections still work.
            with suppress(redis.RedisError):
                await self._pool.get_master_address()
                self._primary.answered()
        check_format("store", await self.command("GET", keys.FORMAT))
        await self.command("DEL", keys.WRITE_PROBE)

    async def subscribe(self, name: str) -> AsyncIterator[str | None]:
        """Yields None once it has subscribed, then each message. Ends if the primary moves or goes silent."""
        with scripts.translated_errors():
            async with self.redis.pubsub() as channel:
                await channel.subscribe(name)
                epoch, has_pinged = self._primary.epoch, False
                while epoch == self._primary.epoch:
                    message = await channel.get_message(timeout=QUIET_SECONDS)
                    if message and message["type"] != "pong":
                        yield message["data"].decode() if message["type"] == "message" else None
                    elif not message and has_pinged:
                        return
                    if has_pinged := not message:
                        await channel.ping()

    async def close(self) -> None:
        await self.redis.aclose()
        if self._primary.has_sentinels:
            await self._pool.sentinel_manager.aclose()


class Repository:
    """The base of the classes that each read and write one kind of data."""

    def __init__(self, database: Database) -> None:
        self._database = database
