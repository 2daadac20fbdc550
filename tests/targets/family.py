"""A parent with one child of each multiprocessing start method named. Prints the children's pids."""

import multiprocessing
import os
import sys
import time


def child(started):
    if "RANK_OF_CHILD" in os.environ:
        os.environ["RANK"] = os.environ["RANK_OF_CHILD"]
    started.send(None)
    time.sleep(600)


if __name__ == "__main__":
    pids = []
    for method in sys.argv[1:]:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context(method).Process(target=child, args=(theirs,))
        process.start()
        ours.recv()
        pids.append(process.pid)
    print(*pids, flush=True)
    time.sleep(600)
