"""Each heap of objects has a shorter path that is not its holder, or is far down a stack."""

import asyncio
import sys
import threading
import time
import types
import weakref

COUNT = 1000
DEPTH = 17_000


class Item:
    def __init__(self):
        self.payload = bytes(300)


class Channel:
    """Each call leaves a task behind, which waits for the channel to close."""

    def __init__(self):
        self.closed = asyncio.Event()

    def call(self):
        asyncio.ensure_future(self.closed.wait())  # noqa: RUF006


class Client:
    def __init__(self):
        self.pending = []

    async def request(self):
        reply = asyncio.get_running_loop().create_future()
        self.pending.append(reply)
        await reply


class Worker(threading.Thread):
    def run(self):
        self.seen = [bytes(300) for _ in range(COUNT)]
        time.sleep(3600)


def nest(value):
    return types.SimpleNamespace(a=types.SimpleNamespace(b=types.SimpleNamespace(c=value)))


def borrow(borrowed, own):
    time.sleep(3600)


def descend(depth):
    return descend(depth - 1) if depth else (AT_BOTTOM.set(), time.sleep(3600))


def deep():
    outermost = [bytes(300) for _ in range(COUNT)]
    return descend(DEPTH), outermost


async def main():
    global CHANNEL
    CHANNEL, channel, client = Channel(), Channel(), Client()
    for _ in range(COUNT):
        CHANNEL.call()
        channel.call()
        asyncio.ensure_future(client.request())  # noqa: RUF006
    await asyncio.sleep(0)
    print(id(sys.modules["__main__"]), flush=True)
    await asyncio.sleep(3600)


STATE = nest([Item() for _ in range(COUNT)])
WEAK_SET = weakref.WeakSet(STATE.a.b.c)
WEAK_VALUES = weakref.WeakValueDictionary({f"key {n}": item for n, item in enumerate(STATE.a.b.c)})
WEAK_KEYS = weakref.WeakKeyDictionary({item: item.payload for item in STATE.a.b.c})
# Nothing else holds these values.
NOTES = weakref.WeakKeyDictionary({item: bytes(300) for item in STATE.a.b.c})
AT_BOTTOM = threading.Event()

sys.setrecursionlimit(2 * DEPTH)
# Before 3.11, each call takes room on the C stack.
threading.stack_size(2**26)
Worker(daemon=True).start()
BORROWER = threading.Thread(
    target=borrow, args=(STATE.a.b.c, [bytes(300) for _ in range(COUNT)]), daemon=True
)
BORROWER.start()
threading.Thread(target=deep, daemon=True).start()
AT_BOTTOM.wait()
asyncio.run(main())
