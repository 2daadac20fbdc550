"""Tasks that wait for others in each of asyncio's ways. With `busy`, healthy tasks take turns at locks."""

import asyncio
import sys


async def child():
    await asyncio.sleep(600)


async def completes():
    for each in asyncio.as_completed([child(), child()]):
        await each


async def completes_watched():
    tasks = [asyncio.ensure_future(child()) for _ in range(3)]
    for task in tasks:
        task.add_done_callback(print)
    for each in list(asyncio.as_completed(tasks)):
        await each


async def shields():
    await asyncio.shield(child())


async def times_out():
    await asyncio.wait_for(asyncio.ensure_future(child()), 600)


async def nests():
    await asyncio.wait_for(asyncio.gather(asyncio.shield(child()), asyncio.gather(child(), child())), 600)


async def waits():
    await asyncio.wait([asyncio.shield(child()), asyncio.ensure_future(child())])


async def groups():
    import anyio

    async with anyio.create_task_group() as group:
        group.start_soon(child)


async def ticks():
    while True:
        await asyncio.sleep(0.001)


async def in_order(first, second):
    while True:
        async with first:
            await asyncio.sleep(0.0005)
            async with second:
                await asyncio.sleep(0.0005)


async def limited(semaphore, seconds):
    while True:
        async with semaphore:
            await asyncio.sleep(seconds)


async def main():
    if "busy" in sys.argv:
        pairs, semaphore = [(asyncio.Lock(), asyncio.Lock()) for _ in range(10)], asyncio.Semaphore(5)
        coroutines = [in_order(*pair) for pair in pairs for _ in range(3)]
        coroutines += [in_order(asyncio.Lock(), second) for _, second in pairs]
        coroutines += [limited(semaphore, 0.001) for _ in range(300)]
        slow = asyncio.BoundedSemaphore(3)
        coroutines += [limited(slow, 0.05) for _ in range(2000)]
    else:
        coroutines = [completes(), completes(), completes_watched(), shields(), times_out(), nests(), waits()]
        coroutines += [ticks(), *([groups()] if "anyio" in sys.argv else [])]
    tasks = [asyncio.create_task(each) for each in coroutines]
    await asyncio.sleep(0.05)
    print("ready", len(tasks), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
