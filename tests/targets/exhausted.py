"""Threads and tasks that wait for the standard library's resources. With `healthy`, none has to wait.

The first argument is a folder for a module that is slow to import. Each thread is named for what it does.
"""

import asyncio
import concurrent.futures as futures
import contextlib
import pathlib
import sys
import threading
import time

HEALTHY = "healthy" in sys.argv
ROOM = 20 if HEALTHY else 0


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True).start()
    time.sleep(0.02)


def hold():
    time.sleep(600)


def has_permit():
    with permits:
        hold()


@contextlib.contextmanager
def permit():
    with permits:
        yield


def has_permit_inside():
    with permit():
        hold()


def wants_permit():
    has_permit()


def wants_running():
    running.result()


def wants_any():
    futures.wait([running, futures.Future()])


def wants_queued():
    for each in futures.as_completed([jobs.submit(int)]):
        each.result()
    hold()


def wants_unowned():
    futures.Future().result()


def imports():
    import slow_module  # noqa: F401


def wants_import():
    imports()
    hold()


async def offloads():
    await asyncio.get_running_loop().run_in_executor(None, hold)


async def offloads_later():
    await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(None, int), 600)


async def main():
    asyncio.get_running_loop().set_default_executor(futures.ThreadPoolExecutor(2 + ROOM, "default"))
    tasks = [asyncio.create_task(each()) for each in [offloads] * 2 + [offloads_later] * 3]
    await asyncio.sleep(0.1)
    print("ready", len(tasks), flush=True)
    await asyncio.Event().wait()


pathlib.Path(sys.argv[1], "slow_module.py").write_text("" if HEALTHY else "import time; time.sleep(600)")
sys.path.insert(0, sys.argv[1])
permits = threading.BoundedSemaphore(2 + ROOM)
jobs, nested = futures.ThreadPoolExecutor(1 + ROOM, "jobs"), futures.ThreadPoolExecutor(1 + ROOM, "nested")
# Their queues don't start at their first slot.
list(jobs.map(int, range(13)))
running = jobs.submit(int if HEALTHY else hold)
nested.submit(lambda: nested.submit(int).result())
for function in (
    has_permit,
    has_permit_inside,
    wants_permit,
    wants_running,
    wants_queued,
    imports,
    wants_import,
):
    start(function)
if not HEALTHY:
    start(wants_any)
    start(wants_unowned)
asyncio.run(main())
