"""The probe's code, as it is sent to a host. `fleetprof_workers.probe.bundle_loader` reads it there."""

import marshal
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec

# As the boot code prints it. Bytecode changes freely until a version is final.
_OUR_BYTECODE = f"{sys.implementation.cache_tag} final" if sys.version_info.releaselevel == "final" else None
# Every Python 3.10 and later reads it.
_MARSHAL_VERSION = 4
# What the probe imports, as files and as whole folders. A test runs it all with nothing else.
_SENT = {
    "fleetprof": (
        "__init__.py _version.py common/ model/__init__.py model/codes.py model/kinds.py model/probe.py "
        "model/selection.py model/source_gaps.py profile/__init__.py profile/census.py profile/frames/ "
        "profile/meaning/ profile/model.py profile/noise.py profile/process_exit.py profile/samples.py "
        "profile/size_limits.py profile/stack_table.py profile/sums.py profile/timeline.py "
        "model/steps.py profile/training.py"
    ),
    "fleetprof_workers": "__init__.py probe/",
}
_NEVER_SENT = ("fleetprof_workers/probe/kinds/memory/",)
_ONLY_FOR_CENSUS = ("fleetprof_workers/probe/kinds/heap/", "fleetprof_workers/probe/cpython/heap/")
_LOADER = "fleetprof_workers/probe/bundle_loader.py"

_building = threading.Lock()


def bundle_for(bytecode: str, *, with_census: bool) -> bytes:
    """`bytecode` is what the far Python runs. A census may run in another Python, and so gets source."""
    with _building:
        return _bundle(compiled=bytecode == _OUR_BYTECODE and not with_census, with_census=with_census)


def prepare_bundle(*, with_census: bool) -> None:
    """While a connection is being made. The far Python is most likely of our own version."""
    bundle_for(_OUR_BYTECODE or "", with_census=with_census)


@cache
def _bundle(*, compiled: bool, with_census: bool) -> bytes:
    left_out = _NEVER_SENT if with_census else _NEVER_SENT + _ONLY_FOR_CENSUS
    files = {}
    for name, path in _paths():
        loader = SourceFileLoader(name, path)
        if compiled and name.endswith(".py") and name != _LOADER and not name.startswith(left_out):
            files[name + "c"] = marshal.dumps(loader.get_code(name))
        elif not name.startswith(left_out):
            files[name] = loader.get_data(path)
    whole = marshal.dumps((files.pop(_LOADER), files), _MARSHAL_VERSION)
    return marshal.dumps(zlib.compress(whole, 1), _MARSHAL_VERSION)


def _paths() -> Iterator[tuple[str, str]]:
    """Each file's name in the bundle, and its path here. None of them is imported: most need Linux."""
    for package, entries in _SENT.items():
        spec = find_spec(package)
        assert spec and spec.origin
        root = os.path.dirname(os.path.dirname(spec.origin))
        for entry in entries.split():
            start = os.path.join(root, package, entry)
            below = (os.path.join(folder, file) for folder, _, files in os.walk(start) for file in files)
            for path in sorted(below) if entry.endswith("/") else [start]:
                if path.endswith((".py", ".csv")):
                    yield path[len(root) + 1 :].replace(os.sep, "/"), path
