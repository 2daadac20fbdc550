"""A preloaded parent whose workers notice any disturbance: `preloaded.py COUNTS [TAG]`.

Each line of input ends its workers. The line `fork` then starts two new ones. The first spins, and has no
reason to sleep. The second runs streaming.py, which counts in the file COUNTS. Once they have started,
neither writes to what it inherited.
"""

import asyncio
import ctypes
import gc
import json
import mmap
import os
import signal
import sys
import tempfile
import types

import greenlet
import streaming

MIB = 2**20
MAP_NORESERVE = 0x4000
TASKS, DEPTH, GREENLETS = 100, 400, 20
PRELOADED = {number: [{"price": number + 0.5}, os.urandom(4000)] for number in range(8000)}
PADDING = []


def on_its_own_page(text):
    PADDING.extend(text[::-1] for _ in range(mmap.PAGESIZE // sys.getsizeof(text)))
    return text


def copy_of(function, number):
    """Running it leaves the pages of its names shared. Only a reader of its frames goes there."""
    name = on_its_own_page(f"{function.__name__}_{number}")
    names = {"co_name": name, "co_filename": on_its_own_page(f"/app/{name}.py")}
    if sys.version_info >= (3, 11):  # noqa: UP036
        names["co_qualname"] = on_its_own_page(f"App.{name}")
    return types.FunctionType(function.__code__.replace(**names), globals(), "copy", None)


async def wait_in_task(future):
    await future


async def handler(future):
    await wait_in_task(future)


def layer(depth, then):
    return LAYERS[depth](depth + 1, then) if depth < DEPTH else then()


def wait_in_greenlet():
    greenlet.getcurrent().parent.switch()


def spin(say_ready, marker="a local"):
    say_ready()
    while True:
        for _ in range(100):
            pass


async def work(is_spinner, say_ready):
    never = asyncio.get_running_loop().create_future()
    waiting = [asyncio.ensure_future(each(never)) for each in HANDLERS]
    for _ in range(GREENLETS):
        waiting.append(greenlet.greenlet(wait_in_greenlet))
        waiting[-1].switch()
    await asyncio.sleep(0)
    if is_spinner:
        layer(0, lambda: spin(say_ready))
    streaming.start(sys.argv[1])
    say_ready()
    await never


def fork_worker(is_spinner):
    ready, announce = os.pipe()
    pid = os.fork()
    if pid == 0:
        asyncio.run(work(is_spinner, lambda: os.write(announce, b"!")))
    os.close(announce)
    assert os.read(ready, 1), "a worker failed to start"
    os.close(ready)
    return pid


def untouched_mappings():
    with tempfile.TemporaryFile() as file:
        file.truncate(64 * MIB)
        return {
            "reserved": mmap.mmap(-1, 2**40, mmap.MAP_PRIVATE | MAP_NORESERVE),
            "private file": mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE),
            "shared file": mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED),
            "shared memory": mmap.mmap(-1, 64 * MIB, mmap.MAP_SHARED),
        }


HANDLERS = [copy_of(handler, number) for number in range(TASKS)]
LAYERS = [copy_of(layer, number) for number in range(DEPTH)]
UNTOUCHED = untouched_mappings()
VIEWS = [memoryview(mapping) for mapping in UNTOUCHED.values()]
# A collection would write to every object.
gc.disable()
addresses = {name: ctypes.addressof(ctypes.c_char.from_buffer(each)) for name, each in UNTOUCHED.items()}
print(json.dumps({"untouched": addresses, "inherited": id(PRELOADED[4000][1])}), flush=True)
workers = []
for line in sys.stdin:
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    workers = [fork_worker(True), fork_worker(False)] if line.strip() == "fork" else []
    print(json.dumps(workers), flush=True)
