"""A child process of the API. From the socket that is its stdin, it reads work, its parts, and None."""

import gc
import pickle
import signal
import socket
import sys
import traceback
from collections import deque
from contextlib import suppress
from typing import BinaryIO, cast

from fleetprof.api.results.children import REPLY_SIZE
from fleetprof.common.errors import FleetprofError
from fleetprof.common.linux import die_with


def _answer(requests: BinaryIO) -> bytes:
    work = pickle.load(requests)
    parts = iter(lambda: pickle.load(requests), None)
    try:
        reply = pickle.dumps((work(parts), None))
    except FleetprofError as error:
        reply = pickle.dumps((None, error))
    except Exception:
        reply = pickle.dumps((None, RuntimeError(traceback.format_exc())))
    # Work that failed may have left some of its parts unread.
    deque(parts, maxlen=0)
    return reply


def main() -> None:
    die_with(int(sys.argv[1]), signal.SIGKILL)
    # A profile is very many small objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    with socket.socket(fileno=0) as api, suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        requests = cast(BinaryIO, api.makefile("rb"))
        while True:
            reply = _answer(requests)
            api.sendall(REPLY_SIZE.pack(len(reply)))
            api.sendall(reply)


if __name__ == "__main__":
    main()
