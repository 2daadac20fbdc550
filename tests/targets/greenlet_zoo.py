"""Suspended greenlets of gevent. Prints its own view of them, as JSON. The argument is a version to claim."""

import json
import sys

import gevent
import gevent.lock
import greenlet

never = gevent.lock.Semaphore(0)


def wait():
    never.acquire()


def generator():
    yield wait()


def recurse(depth):
    return recurse(depth - 1) if depth else wait()


def in_a_loop():
    for _ in range(3):
        with never:
            pass


def joins():
    gevent.spawn(recurse, 2).join()


class Client:
    def fetch(self):
        return lambda: self, self.connect()

    @classmethod
    def connect(cls):
        wait()


class Subclass(Client):
    pass


def frames_of(frame):
    while frame:
        code = frame.f_code
        name = f"Client.{code.co_name}" if code.co_name in vars(Client) else code.co_name
        name = getattr(code, "co_qualname", name)
        yield [name, code.co_filename, frame.f_lineno]
        frame = frame.f_back


def report():
    print(json.dumps([list(frames_of(each.gr_frame)) for each in kept]), flush=True)


greenlet.__version__ = sys.argv[1] if sys.argv[1:] else greenlet.__version__
cases = [lambda: list(generator()), lambda: sorted([1], key=lambda _: wait()), lambda: recurse(400), joins]
kept = [gevent.spawn(case) for case in (*cases, Subclass().fetch, *[in_a_loop] * 6)]
kept[-1].name = "größe"
gevent.spawn_later(0.05, report)
gevent.sleep(600)
