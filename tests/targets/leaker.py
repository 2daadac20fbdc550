"""Allocates in the way that its first argument names, for ever. Prints its pid as it sees it.

Every line on standard input is evaluated, and answered with one line.
"""

import os
import select
import sys

BLOCK = 100_000
kept = []


def leak():
    kept.append(bytearray(BLOCK))  # the leaking line


def spike():
    held = bytearray(50 * BLOCK)  # the peak
    del held


def small_objects():
    for number in range(3000):
        kept.append((number, str(number)))  # the small objects


def churn():
    for _ in range(20_000):
        bytearray(1000)


def steady():
    leak()
    spike()


def idle():
    pass


step = globals()[sys.argv[1]]
print(os.getpid(), flush=True)
inputs = [0]
while True:
    step()
    if select.select(inputs, [], [], 0.01)[0]:
        if line := sys.stdin.readline():
            print(repr(eval(line)), flush=True)
        else:
            inputs = []
