"""An application under `watch_lag`. It prints when it is ready, and then does what each line of stdin names.

laggard.py asyncio|uvloop OPTIONS_AS_JSON
"""

import asyncio
import ctypes
import json
import os
import sys
import time

import uvloop

import fleetprof


def read_report_from_disk():
    time.sleep(0.6)


def wait_for_a_lost_reply():
    time.sleep(600)


async def block():
    read_report_from_disk()


async def hang():
    wait_for_a_lost_reply()


async def hold_gil():
    ctypes.PyDLL(None).usleep(900_000)


async def block_every_second():
    for _ in range(5):
        read_report_from_disk()
        await asyncio.sleep(0.4)


async def work():
    for _ in range(120):
        sum(range(20_000))
        await asyncio.sleep(0.005)


async def fork_to_same_loop():
    if pid := os.fork():
        print(pid, flush=True)
        # As a daemon's parent does, it leaves the loop to the child.
        os._exit(0)
    asyncio._set_running_loop(LOOP)
    LOOP.call_later(0.2, read_report_from_disk)
    await LOOP.create_future()


async def fork_to_new_loop():
    if pid := os.fork():
        return pid

    async def child():
        async with fleetprof.watch_lag(**OPTIONS):
            read_report_from_disk()
            await asyncio.sleep(600)

    RUN(child())
    return None


async def main():
    global LOOP
    LOOP = asyncio.get_running_loop()
    async with fleetprof.watch_lag(**OPTIONS):
        print(os.getpid(), flush=True)
        while command := (await asyncio.to_thread(os.read, 0, 100)).decode().strip():
            print(await globals()[command]() or "done", flush=True)


RUN = uvloop.run if sys.argv[1] == "uvloop" else asyncio.run
OPTIONS = json.loads(sys.argv[2])
RUN(main())
