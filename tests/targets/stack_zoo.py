"""Threads that wait for ever in every kind of frame. Prints its own view of their stacks, as JSON.

The argument is the depth of the recursion.
"""

import asyncio
import json
import sys
import threading
import time

sys.setrecursionlimit(20_000)
threading.stack_size(2**24)
never = threading.Lock()
never.acquire()
arrived = []


def wait():
    arrived.append(None) or never.acquire()


def generator(depth):
    yield from generator(depth - 1) if depth else [wait()]


async def coroutine(depth):
    await asyncio.sleep(0)
    await coroutine(depth - 1) if depth else wait()


async def async_generator():
    yield wait()


async def iterate():
    async for _ in async_generator():
        pass


def recurse(depth):
    return recurse(depth - 1) if depth else wait()


class Größe:
    def __init__(self, blocks):
        if blocks:
            self.测试_𠀀()

    def 测试_𠀀(self):
        wait()


def construct():
    # From 3.13, a call that has run often gets a frame of CPython's own, which it doesn't show.
    for count in range(1000):
        Größe(count == 999)


def with_locals(password="hunter2", *rest):
    number, big, ratio, nothing, flag, raw = -(2**40), 2**200, 0.25, None, True, b"\x00a"
    items, pair, table, text, thing = [1, "é"], (1, [2]), {"a": 1, 2: "b"}, "x" * 1000, Größe(False)
    looped = []
    looped.append(looped)

    def inner():
        return number

    wait()
    return big, ratio, nothing, flag, raw, items, pair, table, text, thing, inner


def in_a_handler():
    try:
        raise ValueError
    except ValueError:
        [
            wait()
            for _ in "a"
        ]  # fmt: skip


def far_down():
    exec(compile("\n" * 70_000 + "wait()", "/générée/漢.py", "exec"))


CASES = {
    "generator": lambda: list(generator(20)),
    "coroutine": lambda: asyncio.run(coroutine(20)),
    "async generator": lambda: asyncio.run(iterate()),
    "C callback": lambda: sorted([1], key=lambda _: list(map(lambda _: wait(), "a"))),  # noqa: C417
    "recursion": lambda: recurse(int(sys.argv[1])),
    "größe 🔥": construct,
    "locals": with_locals,
    "handler": in_a_handler,
    "far down": far_down,
}
threads = [threading.Thread(target=run, name=name, daemon=True) for name, run in CASES.items()]
for thread in threads:
    thread.start()
# From 3.13, this moves a thread's attributes into a real dict.
vars(threads[0])
while len(arrived) < len(threads):
    time.sleep(0.01)


def stack_of(frame):
    while frame:
        code = frame.f_code
        yield [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]
        frame = frame.f_back


frames = sys._current_frames()
print(json.dumps({t.name: [t.native_id, list(stack_of(frames[t.ident]))] for t in threads}), flush=True)
del frames
wait()
