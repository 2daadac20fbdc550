"""Spends its time in `squeeze`, in zlib's C code, and keeps some of what it makes."""

import os
import zlib

DATA = os.urandom(500_000)
kept = []


def squeeze():
    kept.append(zlib.compress(DATA)[:2000])


print("ready", flush=True)
while True:
    squeeze()
