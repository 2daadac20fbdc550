"""Runs on one line: in one match that never ends or, with `healthy`, in one short match after another."""

import re
import sys


def check(length):
    match, number = re.compile("(a+)+$").match, 1000
    print("ready", flush=True)
    while True:
        number += not match("a" * length + "!")


check(16 if "healthy" in sys.argv else 64)
