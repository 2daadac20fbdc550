"""The probe as a program. It serves the command line over standard input and output, and ends with them."""

import gc
import os
import signal
import sys
from contextlib import suppress

from fleetprof.common.open_files import raise_open_file_limit
from fleetprof_workers.probe.headroom import has_room_to_start
from fleetprof_workers.probe.samplers.builtin import READER_MODULE
from fleetprof_workers.probe.supervised.fork_server import ForkServer
from fleetprof_workers.probe.wording import Audience


def main() -> None:
    # Most of a short run goes to importing, which makes many objects and almost no garbage.
    gc.set_threshold(100_000)
    Audience.runs_agent = False
    # A Ctrl-C reaches us as a request to cancel.
    signal.signal(signal.SIGINT, lambda *_: None)
    # If memory runs out after all, the kernel kills us and our children, and not the target.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if not has_room_to_start():
        return
    raise_open_file_limit()
    # The readers' parent gets ready on another core while we import the rest.
    readers = ForkServer(READER_MODULE)
    readers.start()
    from fleetprof_workers.probe.server import serve

    serve(readers)


if __name__ == "__main__":
    try:
        main()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        # After any other status, the script that has started us would try the next Python. And the thread
        # that reads our input may be blocked.
        os._exit(0)
