"""Idle until a line of stdin tells it to `spin` or to `grow`."""

import sys


def spin_forever():
    while True:
        pass


kept = []
print("ready", flush=True)
for line in sys.stdin:
    if line.strip() == "spin":
        spin_forever()
    kept.append(b"x" * 30_000_000)
