"""`planted.py COUNT` forks children and prints their pids. Child N is lightly busy in `planted_N`."""

import os
import sys
import time

from fleetprof.common.linux import allow_profiling

pids = []
for number in range(int(sys.argv[1])):
    if pid := os.fork():
        pids.append(pid)
        continue
    allow_profiling()
    exec(f"def planted_{number}():\n while True:\n  time.sleep(0.1)\n  for _ in range(20_000): pass")
    globals()[f"planted_{number}"]()
print(*pids, flush=True)
time.sleep(600)
