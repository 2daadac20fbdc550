"""Tasks that wait for ever in every kind of await, on three loops. Prints its own view of them, as JSON.

The arguments are how many more tasks wait at a semaphore, and how many other objects it holds.
"""

import asyncio
import contextlib
import gc
import json
import sys
import threading
import time
import types


async def forever():
    await asyncio.Event().wait()


async def deep(depth):
    await (deep(depth - 1) if depth else forever())


async def stream():
    yield await forever()


async def iterate():
    async for _ in stream():
        pass


@contextlib.asynccontextmanager
async def closes_slowly():
    try:
        yield
    finally:
        await forever()


async def leave_a_block():
    async with closes_slowly():
        pass


@types.coroutine
def old_style():
    yield from forever()


class Größe:
    def __await__(self):
        return forever().__await__()


async def await_it(awaitable):
    await awaitable


async def with_default():
    await (anext(stream(), None) if sys.version_info >= (3, 10) else stream().__anext__())


async def gathers():
    await asyncio.gather(deep(1), deep(1), deep(1))


async def groups():
    if not hasattr(asyncio, "TaskGroup"):
        await asyncio.gather(deep(2), deep(2))
    async with asyncio.TaskGroup() as group:
        group.create_task(deep(2))
        group.create_task(deep(2))


async def awaits_one():
    await asyncio.create_task(deep(3))


async def waits():
    await asyncio.wait([asyncio.create_task(deep(4))])


async def limited(semaphore, password="hunter2"):
    async with semaphore:
        await asyncio.sleep(600)


async def transfer(one, other):
    async with one:
        await asyncio.sleep(0)
        async with other:
            pass


class Subclass(asyncio.Task):
    pass


async def start_all():
    semaphore, first, second = asyncio.Semaphore(2), asyncio.Lock(), asyncio.Lock()
    coroutines = [deep(300), iterate(), leave_a_block(), await_it(old_style()), await_it(Größe())]
    coroutines += [with_default(), gathers(), groups(), awaits_one(), waits()]
    coroutines += [transfer(first, second), transfer(second, first), transfer(first, second)]
    coroutines += [limited(semaphore) for _ in range(2 + int(sys.argv[1]))]
    kept.extend(map(asyncio.create_task, coroutines))
    kept.append(asyncio.tasks._PyTask(deep(5), name="in Python"))
    kept.append(Subclass(deep(6), name="größe 🔥"))
    kept.append(asyncio.create_task(asyncio.sleep(0), name="ended"))
    await asyncio.sleep(0.05)


def run(main):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(main)
    loops.append(loop)
    loop.run_forever()


async def start_one():
    kept.append(asyncio.create_task(deep(7), name="on another loop"))
    await asyncio.sleep(0.01)


def frames_of(awaitable):
    while awaitable is not None:
        prefix = {"coroutine": "cr", "generator": "gi", "async_generator": "ag"}.get(type(awaitable).__name__)
        if not prefix:
            inside = [each for each in gc.get_referents(awaitable) if each is not None][:2]
            wraps = "FutureIter" not in type(awaitable).__name__
            awaitable = next((each for each in inside if wraps and not isinstance(each, type)), None)
            continue
        frame = getattr(awaitable, f"{prefix}_frame")
        code = frame.f_code
        yield [getattr(code, "co_qualname", awaitable.__qualname__), code.co_filename, frame.f_lineno]
        awaitable = getattr(awaitable, "gi_yieldfrom" if prefix == "gi" else f"{prefix}_await")


kept, loops = [], []
ballast = [[number] for number in range(int(sys.argv[2]) // 2)]
for main in (start_all(), start_one(), start_one()):
    threading.Thread(target=run, args=(main,), daemon=True).start()
while len(loops) < 3 or not all(loop.is_running() for loop in loops):
    time.sleep(0.01)
# From 3.14, `all_tasks` leaves out those that are written in Python.
listings = [asyncio.all_tasks, getattr(asyncio.tasks, "_py_all_tasks", asyncio.all_tasks)]
tasks = list({task for loop in loops for listing in listings for task in listing(loop)})[:1000]
print(json.dumps([list(frames_of(task.get_coro()))[::-1] for task in tasks]), flush=True)
time.sleep(600)
