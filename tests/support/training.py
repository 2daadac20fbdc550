"""Ranks with the frames and the state of PyTorch, MPI and CUDA, but none of their weight; and real ones."""

from pathlib import Path

from support.compiler import compile_c
from support.processes import require

_TOOLS = Path(__file__).parents[2] / ".tools"

_FILES = {
    "__init__.py": """
import ctypes, os
for name in os.environ["LIBRARIES"].split():
    globals()[name.partition(".")[0]] = ctypes.CDLL(f"{__path__[0]}/{name}")
""",
    "distributed/distributed_c10d.py": """
import struct, threading, types

class ProcessGroup:
    __slots__ = ("state",)

_world, _pg_group_ranks, _pg_names = types.SimpleNamespace(), {}, {}

def new_group(ranks, rank=0):
    group = ProcessGroup()
    group.state = struct.pack("<Qii", id(group), rank, len(ranks))
    _pg_group_ranks[group], _pg_names[group] = dict(zip(ranks, range(len(ranks)))), str(len(_pg_names))
    return group

def init_process_group(rank, size):
    _world._default_pg = new_group(range(size), rank)

def _wait():
    print("ready", flush=True)
    threading.Event().wait()

def all_reduce(tensor, group=None):
    _wait()

def recv(tensor, src=None, group=None, group_src=None):
    _wait()
""",
    "autograd/__init__.py": "import time\ndef backward(seconds):\n    time.sleep(seconds)\n",
    "nn/modules/module.py": "import time\ndef _call_impl(seconds):\n    time.sleep(seconds)\n",
    "optim/sgd.py": "import time\ndef step(seconds):\n    time.sleep(seconds)\n",
}
_SPINS = """
#include <stdio.h>
#define SPIN(name) void name(void) { puts("ready"); fflush(stdout); for (volatile int i = 0;; i++); }
SPIN(MPI_Allreduce) SPIN(MPI_Barrier) SPIN(cudaStreamSynchronize)
"""


def stand_in(folder):
    """Returns the folder for PYTHONPATH. The variable LIBRARIES says which libraries `import torch` loads."""
    package = folder / "site-packages" / "torch"
    for name, text in _FILES.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)
    library = compile_c(_SPINS, package / "libtorch_python.so", "-shared", "-fPIC")
    for name in ("libmpi.so.12", "libcuda.so.1"):
        (package / name).write_bytes(library.read_bytes())
    return package.parent


def real_environment(version):
    """The `bin` folder of an environment with PyTorch and mpi4py, which `./run test --all` makes."""
    folder = _TOOLS / f"training{version}" / "bin"
    require((folder / "torchrun").exists(), f"PyTorch for Python {version}")
    return folder
