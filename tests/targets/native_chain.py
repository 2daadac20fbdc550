"""Calls native_chain.c. Arguments: its library, and `work`, `hang`, `handler`, `pool` or `spinners`."""

import ctypes
import sys

path, mode = sys.argv[1:]
releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)


def back():
    if mode == "work":
        holding.inner(ROUNDS)
    else:
        releasing.hang_in_handler() if mode == "handler" else releasing.hang()


# Each call takes some tens of microseconds, so a native stack from another moment would not fit.
ROUNDS, CALLBACK = 40_000, ctypes.CFUNCTYPE(None)(back)


def first(marker=1):
    releasing.outer(CALLBACK)


def second():
    holding.other(ROUNDS)


def parallel():
    releasing.share(20_000_000)


def serial():
    return sum(range(5_000_000))


def main():
    releasing.hold()
    releasing.start_thread()
    if mode == "spinners":
        parallel()
    print("ready", flush=True)
    while True:
        if mode in ("pool", "spinners"):
            parallel() if mode == "pool" else serial()
        else:
            first()
            second()


main()
