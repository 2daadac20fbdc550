"""A loop that is never idle: 50 tasks wait for ever, while others start, move and end all the time.

A request waits 30 ms in `slow` for each 10 ms in `quick`. With the argument `uvloop` it runs on a bare
uvloop, and blocks it.
"""

import asyncio
import sys
import time


async def parked():
    await asyncio.Event().wait()


async def quick_leaf():
    await asyncio.sleep(0.01)


async def slow_leaf():
    await asyncio.sleep(0.03)


async def quick():
    await quick_leaf()


async def slow():
    await slow_leaf()


async def request():
    await quick()
    await slow()


async def client(delay):
    await asyncio.sleep(delay)
    while True:
        await asyncio.create_task(request())


async def main():
    kept = [asyncio.create_task(client(number / 1000)) for number in range(40)]
    for _ in range(50):
        kept.append(asyncio.create_task(parked()))
        await asyncio.create_task(asyncio.sleep(0))
    print("ready", flush=True)
    if sys.argv[1:]:
        time.sleep(600)
    while True:
        await asyncio.create_task(asyncio.sleep(0))


if sys.argv[1:]:
    import uvloop

    uvloop.new_event_loop().run_until_complete(main())
else:
    asyncio.run(main())
