"""Runs merges and renders in lanes by size, so that small ones never wait for large ones.

Only small work runs on threads. A thread holds the GIL against the event loop, and can't be stopped when its
client leaves. A child process can, and returns its memory when it ends.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from fleetprof.api.results.children import Children

# Unpacked. A render takes up to about a second for each MiB.
SMALL_BYTES = 256 * 2**10
LARGE_BYTES = 2 * 2**20
_AT_ONCE = 2


class Sized(Protocol):
    @property
    def size(self) -> int: ...


Part = TypeVar("Part", bound=Sized)
Value = TypeVar("Value")


class Lanes:
    def __init__(self) -> None:
        self._small = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="render")
        self._medium, self._large = Children(_AT_ONCE), Children(_AT_ONCE)

    async def run(self, work: Callable[[Iterable[Part]], Value], parts: AsyncIterator[Part]) -> Value:
        """`work`, the parts and the value may be pickled. Only a few of many parts are held at once."""
        first: list[Part] = []
        size = 0
        while size <= LARGE_BYTES and (part := await anext(parts, None)) is not None:
            first.append(part)
            size += part.size
        if size <= SMALL_BYTES:
            return await asyncio.get_running_loop().run_in_executor(self._small, work, first)
        return await (self._medium if size <= LARGE_BYTES else self._large).run(work, _chain(first, parts))

    def close(self) -> None:
        self._small.shutdown(wait=False, cancel_futures=True)
        self._medium.close()
        self._large.close()


async def _chain(first: list[Part], rest: AsyncIterator[Part]) -> AsyncIterator[Part]:
    while first:
        yield first.pop(0)
    async for part in rest:
        yield part
