"""Calls native_chain.c: `native_chain.py LIBRARY work|slow|hang|handler|leaf|pool|spinners`."""

import ctypes
import sys

path, mode = sys.argv[1:]
releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)


def back():
    if mode in ("work", "slow"):
        holding.inner(ROUNDS)
    else:
        getattr(releasing, "hang" if mode == "hang" else f"hang_in_{mode}")()


# Under `work`, a call takes some tens of microseconds, so a stack from another moment would not fit.
ROUNDS, CALLBACK = 100_000_000 if mode == "slow" else 40_000, ctypes.CFUNCTYPE(None)(back)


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
