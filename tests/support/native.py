"""The target with known native calls, and a way to refuse perf events."""

import sys

from fleetprof_workers.probe import arch
from support.compiler import compile_c
from support.processes import TARGETS

_NUMBER = arch.SYSTEM_CALLS["perf_event_open"]
# Runs its arguments as a container's default seccomp profile would: perf_event_open fails.
_REFUSE = f"""
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {_NUMBER}), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""
WITHOUT_PERF_EVENTS = [sys.executable, "-c", _REFUSE]
LIBRARY = "libchain.so"
CHAINS = (
    ["main", "first", "outer", "middle", "back", "inner", "spin"],
    ["main", "second", "other", "spin"],
)


def compile_chain(folder, *flags):
    source = (TARGETS / "native_chain.c").read_text()
    return compile_c(source, folder / LIBRARY, "-shared", "-fPIC", "-O2", "-fopenmp", *flags)


def chain_of(frames):
    """The target's own functions, in Python and in C, outermost first."""
    own = (frame for frame in frames if frame.file.endswith((LIBRARY, "native_chain.py")))
    return [frame.function for frame in own if frame.function != "<module>"]


def shares_of_chains(profile):
    """The share of the samples that have each whole chain, and the share that are on the way to neither."""
    chains = [(chain_of(profile.frames_of(run.stack)), run.samples) for run in profile.totals()]
    total = sum(count for _, count in chains)
    wrong = sum(count for chain, count in chains if all(chain != each[: len(chain)] for each in CHAINS))
    return [sum(count for chain, count in chains if chain == each) / total for each in CHAINS], wrong / total
