"""One large object of each shape. It prints the bytes that each global should be found to hold."""

import _queue
import array
import collections
import contextvars
import io
import json
import sys
import time
import types
import weakref

N = 5000
SECRET = "".join(reversed("terces_detnalp"))


class Text(str):
    pass


class Plain:
    def __init__(self):
        self.payload = bytes(10 * N)


class Slotted:
    __slots__ = ("payload",)


class Link:
    pass


class Pair(tuple):
    pass


class set:
    """Not the built-in one."""


class Store:
    def __init__(self, item):
        self.data = {1: item}


class Entry(Store):
    pass


def link(following):
    head = Link()
    head.following = following
    return head


def wait(report):
    for _ in iter([None, bytes(10 * N)]):
        print(json.dumps(report), flush=True)
        time.sleep(3600)


def generate():
    payload = bytes(10 * N)
    yield payload[:0]


def make_hidden_class():
    class Hidden:
        payload = bytes(10 * N)

    return Hidden()


ascii_text, wide_text, astral_text, sub_text = "a" * N * 9, "€" * N * 9, "🐍" * N * 9, Text("b" * N * 9)
big_int, data, buffer = 7 ** (20 * N), bytes(10 * N), bytearray(10 * N)
a_list, a_tuple = [None] * N, (None,) * N
a_dict = dict.fromkeys(range(256))
a_set = {*range(256)}
a_deque = collections.deque([None] * N)
an_ordered_dict = collections.OrderedDict.fromkeys(range(256))
numbers = array.array("d", bytes(8 * N))
SIZED = [name for name, value in list(globals().items()) if sys.getsizeof(value) > 8000]

plain, with_dict, slotted, pair, fake = Plain(), Plain(), Slotted(), Pair((1, 2)), set()
vars(with_dict)
slotted.payload, pair.payload, fake.payload = bytes(10 * N), bytes(10 * N), bytes(10 * N)
generator = generate()
next(generator)
hidden = make_hidden_class()
weak = weakref.ref(strong := Plain())
holder_of_strong = [[strong]]
del strong
stream = io.BytesIO(bytes(10 * N))
text_stream = io.StringIO("c" * 3 * N)
view = memoryview(bytes(10 * N))
simple_queue = _queue.SimpleQueue()
simple_queue.put(bytes(10 * N))
store, linked, nested = Store(Entry(bytes(10 * N))), Link(), (bytes(10 * N),)
linked.payload = bytes(10 * N)
for _ in range(40):
    linked, nested = link(linked), (nested,)
contextvars.ContextVar("variable").set(bytes(10 * N))
keyed = {SECRET: bytes(10 * N)}
from_data, by_setattr = types.SimpleNamespace(**{SECRET: bytes(10 * N)}), Plain()
setattr(by_setattr, SECRET + "_attribute", bytes(10 * N))
globals()[SECRET + "_global"] = bytes(10 * N)

wait({name: sys.getsizeof(globals()[name]) for name in SIZED})
