"""Lets one test have the machine while pytest-xdist runs several at a time."""

import fcntl
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def turn(config, *, alone):
    if not hasattr(config, "workerinput"):
        yield
        return
    # Each worker's temporary folder lies in that of the run.
    folder = Path(config.option.basetemp).parent
    with open(folder / "door", "a") as door, open(folder / "room", "a") as room:
        # flock lets new sharers overtake, so one who waits to be alone keeps the door shut meanwhile.
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        try:
            yield
        finally:
            # Closing wouldn't release it while a forked child has the file.
            fcntl.flock(room, fcntl.LOCK_UN)
