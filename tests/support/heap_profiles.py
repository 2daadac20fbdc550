"""Censuses with chosen sizes, in MiB."""

from fleetprof.profile.census import Census, CensusHolder, CensusType
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.samples import SampleRun, StackFrame
from fleetprof.profile.stack_table import StackTable

MIB = 2**20
FILE = "/srv/shop/cache.py"


def census(held=710, rest=290, rss=1200, holder=(), pid=1, small=(), **more):
    """`held` is in a dict's items, `rest` is in a library, and `small` has the sizes of its globals."""
    fields = {"path": "shop.cache.RESULTS", "file": FILE, "root": "global", "type": "dict", **dict(holder)}
    fields.setdefault("entries", 1_234_567)
    types = [
        CensusType(name="bytes", count=30, bytes=held * MIB),
        CensusType(name="str", count=5, bytes=rest * MIB),
    ]
    holders = [CensusHolder(**fields, objects=30, bytes=held * MIB)]
    found = Census(types=types, holders=holders, rss_bytes=rss * MIB, **{"free_bytes": 0, **more})
    profile = Profile(kind="heap", unit="bytes", partial=found.partial, elapsed=1)
    table, path = StackTable(profile), fields["path"]
    items = table.stack(StackFrame(name, FILE, 0) for name in ("shop.cache", path, f"{path}[*]: bytes"))
    library = StackFrame("typing", "/usr/lib/python3.12/typing.py", 0)
    runs = [SampleRun(items, 30, held * MIB), SampleRun(table.stack([library]), 5, (rest - sum(small)) * MIB)]
    for number, size in enumerate(small):
        runs.append(
            SampleRun(table.stack([library, library._replace(function=f"typing.t{number}")]), 0, size * MIB)
        )
    profile.processes = [
        ProfiledProcess(pid=pid, census=found, threads=[Thread(thread_id=0, name="heap", runs=runs)])
    ]
    return profile
