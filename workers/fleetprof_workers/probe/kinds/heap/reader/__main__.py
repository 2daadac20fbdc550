import gc
import json
import os
import resource
import signal
import sys
from contextlib import closing, suppress
from functools import partial
from typing import Any

from fleetprof.common.linux import READER_NAME, set_process_name
from fleetprof_workers.probe.cpython.heap.census import take_census
from fleetprof_workers.probe.cpython.layout import version_text
from fleetprof_workers.probe.kinds.heap.reader.governor import Governor
from fleetprof_workers.probe.kinds.heap.reader.placement import Placement
from fleetprof_workers.probe.kinds.heap.shared_status import SharedStatus
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.resident_memory import ResidentMemory
from fleetprof_workers.probe.linux.shared_pages import copied_bytes, segment_sizes
from fleetprof_workers.probe.samplers.builtin.reader.failures import READ_ERRORS, failure_of

# With a lower priority, a census on a busy node would use up its time before it had read much.
_NICENESS = 5
# Python, NumPy, and the arrays of one piece of work.
_FIXED_BYTES = 64 * 2**20
# Address space that is reserved and mostly never touched.
_RESERVED_BYTES = 2**29


def _lower_priority() -> None:
    """The target gets a core before this process does, and the OOM killer picks this process first."""
    set_process_name(f"{READER_NAME}heap")
    os.nice(_NICENESS)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _limit_memory(size: int) -> None:
    """The governor stops the reading in time. This is in case its estimate is wrong."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (size if hard < 0 else min(size, hard), hard))


def _census(request: dict[str, Any], status: SharedStatus, governor: Governor) -> dict[str, Any]:
    pid = request["pid"]
    thread_id = procfs.live_thread(pid)
    with closing(ResidentMemory(pid, governor.pace)) as memory:
        # The descriptors are now tied to one process. Check that it is the one that the agent admitted.
        if (stat := procfs.stat(pid)) is None or stat.start_ticks != request["start_ticks"] or stat.is_dead:
            raise ProcessLookupError
        sizes = procfs.status(pid, thread_id)
        rss, anonymous, swapped = (
            1024 * int(sizes.get(n, "0").split()[0]) for n in ("VmRSS", "RssAnon", "VmSwap")
        )
        status.resident_bytes = anonymous
        # One bit is reserved for each word of the target.
        _limit_memory(request["memory_bytes"] + _RESERVED_BYTES + rss // 64)
        with closing(AddressSpace(pid)) as symbols:
            variables = partial(symbols.variable_address, symbols.interpreter)
            counted = take_census(memory, symbols, variables, governor)
        segments, copied = segment_sizes(thread_id), 0
        # Its parent may have exited, or belong to another user.
        with suppress(OSError):
            copied = copied_bytes(pid, request["parent"], memory.anonymous) if request["parent"] else 0
    return {
        "python": version_text(counted.version),
        "paths": counted.paths,
        "stopped_by": governor.stopped_by if counted.is_partial else None,
        "has_unread_pages": memory.has_refused_reads,
        "unread_stacks": counted.unread_stacks,
        "census": {
            "types": [{"name": name, "count": count, "bytes": size} for name, count, size in counted.types],
            "holders": [holder._asdict() for holder in counted.holders],
            "tracked_objects": counted.tracked_objects,
            "skipped_objects": counted.skipped_objects,
            "partial": counted.is_partial,
            "rss_bytes": rss,
            "mapped_bytes": rss - anonymous,
            "swapped_bytes": swapped,
            "padding_bytes": counted.padding_bytes,
            "untouched_bytes": counted.untouched_bytes,
            "free_bytes": counted.free_bytes,
            "device_bytes": counted.device_bytes,
            "segments": len(segments),
            "segment_bytes": sum(segments),
            "copied_bytes": copied,
        },
    }


def main(request: dict[str, Any]) -> dict[str, Any]:
    _lower_priority()
    gc.disable()
    status = SharedStatus.in_file(int(os.environ["STATUS_FD"]))
    governor = Governor(status, request["memory_bytes"] - _FIXED_BYTES, request["seconds"])
    governor.before_work = Placement(request["pid"]).update
    signal.signal(signal.SIGINT, lambda *_: governor.cancel())
    # A service manager signals every process of the agent's unit. The agent then ends the census itself.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        return _census(request, status, governor)
    except READ_ERRORS as error:
        return dict(failure_of(error))
    except MemoryError:
        return {"failure": "memory", "detail": "has a heap that the census can't hold in its memory"}


if __name__ == "__main__":
    reply = json.dumps(main(json.loads(sys.argv[1])))
    # The supervisor repeats SIGINT, which Python would no longer catch while it shuts down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(reply)
