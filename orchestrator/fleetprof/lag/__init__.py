"""`watch_lag`: an application asks for a profile of itself when its event loop runs late.

Only `capturer` imports more than the standard library, and it is imported in another thread.
"""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from fleetprof.lag.options import LagOptions
from fleetprof.lag.watcher import Report, Watcher


def watch_lag(
    on_lag: float = 0.25,
    duration: float = 5,
    cooldown: float = 60,
    keep: int = 10,
    directory: str | os.PathLike[str] | None = None,
    *,
    tags: Mapping[str, str] | None = None,
    url: str | None = None,
    token: str | None = None,
) -> AbstractAsyncContextManager[None]:
    """Within `async with`, asks for a wall profile of this process when the loop is `on_lag` seconds late.

    The profile lasts `duration`, and stalls are then ignored for `cooldown`. The newest `keep` stay, in the
    service and, as flame graphs, in `directory`. The service is found as `Client` finds it. Wrong arguments
    raise `ValueError` at once. Later errors are only logged, to `fleetprof.lag`.
    """
    for name, value, least in (
        ("on_lag", on_lag, 0.01),
        ("duration", duration, 0.1),
        ("cooldown", cooldown, 0),
    ):
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < math.inf:
            raise ValueError(f"`{name}` should be a number of seconds, at least {least}, not {value!r}")
    if isinstance(keep, bool) or not isinstance(keep, int) or not 1 <= keep <= 10_000:
        raise ValueError(f"`keep` should be a whole number from 1 to 10,000, not {keep!r}")
    if not all(isinstance(text, str) for pair in (tags or {}).items() for text in pair):
        raise ValueError("the keys and values of `tags` should be text")
    # Made absolute now, since the application may change its working directory.
    folder = None if directory is None else Path(directory).expanduser().absolute()
    return _watching(LagOptions(on_lag, duration, cooldown, keep, folder, dict(tags or {})), url, token)


@asynccontextmanager
async def _watching(options: LagOptions, url: str | None, token: str | None) -> AsyncIterator[None]:
    # The loop's default executor would keep its thread, which would then show in every profile.
    starter = ThreadPoolExecutor(1, thread_name_prefix="fleetprof-lag-start")
    preparing = starter.submit(_prepare, options, url, token)
    starter.shutdown(wait=False)
    async with Watcher(options, await asyncio.wrap_future(preparing)):
        yield


def _prepare(options: LagOptions, url: str | None, token: str | None) -> Report:
    from fleetprof.lag.capturer import reporter

    return reporter(options, url, token)
