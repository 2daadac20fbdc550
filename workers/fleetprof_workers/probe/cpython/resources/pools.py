"""Pools of connections that have waiters, and the stacks that have their connections."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from fleetprof_workers.probe.cpython.memory import BadRead, word_of_each
from fleetprof_workers.probe.cpython.resources.model import FoundResource, Place, StackIndex
from fleetprof_workers.probe.cpython.tasks.model import Stack, Task


class _Wait(NamedTuple):
    """A pool's method in which callers wait."""

    place: Place
    # Its call that waits. Other calls open a connection.
    callee: str
    # The attributes of the pool whose sum is its size.
    size: tuple[str, ...]
    # If this attribute isn't 0, callers may be waiting because of it, and the size says nothing.
    other_limit: str = ""


_WAITS = (
    _Wait(("/aiohttp/connector.py", "_wait_for_available_connection"), "", ("_limit",), "_limit_per_host"),
    _Wait(("/asyncpg/pool.py", "_acquire_impl"), "get", ("_maxsize",)),
    _Wait(
        ("/httpcore/_async/connection_pool.py", "handle_async_request"),
        "wait_for_connection",
        ("_max_connections",),
    ),
    _Wait(
        ("/httpcore/_sync/connection_pool.py", "handle_request"), "wait_for_connection", ("_max_connections",)
    ),
    _Wait(("/psycopg_pool/pool.py", "_getconn_unchecked"), "wait", ("_max_size",)),
    _Wait(("/psycopg_pool/pool_async.py", "_getconn_unchecked"), "wait", ("_max_size",)),
    _Wait(("/redis/asyncio/connection.py", "get_connection"), "wait_for", ("max_connections",)),
    _Wait(("/redis/connection.py", "get_connection"), "get", ("max_connections",)),
    _Wait(("/sqlalchemy/pool/impl.py", "_do_get"), "get", ("_pool.maxsize", "_max_overflow")),
    _Wait(("/urllib3/connectionpool.py", "_get_conn"), "get", ("pool.maxsize",)),
)
# Calls that borrow a connection for themselves: the paths from their variables to it, and to its pool.
_BORROWING_CALLS: dict[Place, tuple[str, str]] = {
    ("/httpcore/_async/connection_pool.py", "handle_async_request"): ("pool_request.connection", "self"),
    ("/httpcore/_async/connection_pool.py", "__aiter__"): ("self._pool_request.connection", "self._pool"),
    ("/httpcore/_sync/connection_pool.py", "handle_request"): ("pool_request.connection", "self"),
    ("/httpcore/_sync/connection_pool.py", "__iter__"): ("self._pool_request.connection", "self._pool"),
    ("/redis/asyncio/client.py", "execute_command"): ("conn", "pool"),
    ("/redis/asyncio/connection.py", "get_connection"): ("connection", "self"),
    ("/redis/connection.py", "get_connection"): ("connection", "self"),
    ("/redis/client.py", "_execute_command"): ("conn", "pool"),
    ("/redis/client.py", "execute_command"): ("conn", "pool"),
    ("/urllib3/connectionpool.py", "urlopen"): ("conn", "self"),
}
# By the class of a borrowed connection: an attribute that is None once it is given back, and the path to its
# pool. Other libraries use these names too, but their objects don't lead to the pool that is waited for.
_LOANS = {
    "BaseConnection": ("_pool", "_pool"),  # psycopg
    "Connection": ("_protocol", "_connector"),  # aiohttp
    "HTTPResponse": ("_connection", "_pool"),  # urllib3
    "PoolConnectionProxy": ("_con", "_holder._pool"),  # asyncpg
    "_ConnectionFairy": ("_connection_record", "_pool"),  # SQLAlchemy
}
# By class, the attribute that leads towards a borrowed connection.
_WRAPPERS = {
    "ClientResponse": "_connection",  # aiohttp
    "Response": "raw",  # requests
    "AsyncConnection": "sync_connection",  # SQLAlchemy, like the rest
    "AsyncSession": "sync_session",
    "Connection": "_dbapi_connection",
    "Session": "_transaction",
    "SessionTransaction": "_connections",
}
_MAX_WRAPPERS, _MAX_ITEMS = 8, 8
# A pool has no more holders than connections. So small groups are read first, and large ones only in part.
_MAX_STACKS, _MAX_OBJECTS = 1000, 5000
# This many stacks of a group show which of its variables are worth reading.
_SAMPLE = 8


def pools(stack_index: StackIndex) -> dict[int, FoundResource]:
    found: dict[int, FoundResource] = {}
    for wait in _WAITS:
        for stacks, depth in stack_index.waiting_at(wait.place, (wait.callee,)):
            for waiter, pool in stack_index.values(stacks, depth, "self"):
                if pool not in found:
                    name = stack_index.instances.class_name(pool)
                    found[pool] = FoundResource("pool", name, _size(stack_index, pool, wait))
                found[pool].waiters.add(waiter)
    if not found:
        return {}
    for place, (connection, owner) in _BORROWING_CALLS.items():
        for stacks, depth in stack_index.at(place):
            pool_of = dict(stack_index.values(stacks[:_MAX_STACKS], depth, owner))
            for holder, _ in stack_index.values(stacks[:_MAX_STACKS], depth, connection):
                if pool_of.get(holder) in found:
                    found[pool_of[holder]].holders.add(holder)
    connections = sum(pool.size or _MAX_STACKS for pool in found.values())
    for (pool, _), holder in _Loans(stack_index).holders(connections).items():
        if pool in found:
            found[pool].holders.add(holder)
    return found


def _size(stack_index: StackIndex, pool: int, wait: _Wait) -> int | None:
    parts = [stack_index.instances.integer(pool, path) for path in wait.size]
    if None in parts or (wait.other_limit and stack_index.instances.integer(pool, wait.other_limit)):
        return None
    return sum(part or 0 for part in parts)


class _Loans:
    """Searches frames for borrowed connections. Each is known by its pool's address and its own."""

    def __init__(self, stack_index: StackIndex) -> None:
        self._stack_index, self._instances = stack_index, stack_index.instances
        self._by_object: dict[int, list[tuple[int, int]]] = {}
        self._is_known_type: dict[int, bool] = {0: False}

    def holders(self, connections: int) -> dict[tuple[int, int], int]:
        """Several stacks can have one connection. A thread is using it, or else a `with` block owns it."""
        best: dict[tuple[int, int], tuple[bool, bool, int]] = {}
        left = _MAX_STACKS
        for stacks in sorted(self._stack_index.alike, key=len):
            if not (stacks := stacks[: min(left, max(connections, _SAMPLE))]):
                break
            left -= len(stacks)
            for depth in range(len(stacks[0].steps)):
                with suppress(BadRead):
                    for stack, value, in_with in self._candidates(stacks, depth):
                        rank = (not isinstance(stack, Task), in_with, stack.address)
                        for loan in self._loans_in(value, _MAX_WRAPPERS):
                            best[loan] = max(rank, best.get(loan, rank))
        return {loan: rank[-1] for loan, rank in best.items()}

    def _candidates(self, stacks: Sequence[Stack], depth: int) -> Iterator[tuple[Stack, int, bool]]:
        frames, step = self._stack_index.frames, stacks[0].steps[depth]
        blocks = frames.value_stack(step, stacks[0].frames[depth])
        offsets = [*frames.variables(step), *blocks]
        sample = [stack.frames[depth] for stack in stacks[:_SAMPLE]]
        known = self._are_known(frames.receivers([frame + offset for frame in sample for offset in offsets]))
        for index, offset in enumerate(offsets):
            if any(known[index :: len(offsets)]):
                values = frames.receivers([stack.frames[depth] + offset for stack in stacks])
                for stack, value in zip(stacks, values, strict=True):
                    yield stack, value, offset in blocks

    def _are_known(self, values: Sequence[int]) -> list[bool]:
        objects = self._instances.objects
        types = word_of_each(objects.memory, values, objects.layout.object_type)
        for each in set(types).difference(self._is_known_type):
            names = self._instances.names_of_type(each)
            self._is_known_type[each] = any(name in _LOANS or name in _WRAPPERS for name in names)
        return [self._is_known_type[each] for each in types]

    def _loans_in(self, value: int, depth_left: int) -> list[tuple[int, int]]:
        if value in self._by_object or not (value and depth_left) or len(self._by_object) >= _MAX_OBJECTS:
            return self._by_object.get(value, [])
        instances, loans = self._instances, list[tuple[int, int]]()
        self._by_object[value] = loans
        for name in instances.class_names(value):
            if name in _LOANS and instances.get(value, _LOANS[name][0]):
                loans.append((instances.get(value, _LOANS[name][1]), value))
            inside = [instances.get(value, _WRAPPERS[name])] if name in _WRAPPERS else []
            # A session's transaction keeps its connections in tuples in a dict.
            if name in ("dict", "tuple") and depth_left < _MAX_WRAPPERS:
                inside = instances.items(value, _MAX_ITEMS)
            loans += {loan for each in inside for loan in self._loans_in(each, depth_left - 1)} - set(loans)
        return loans
