"""Saves small memory images of our test targets, so that the tests decode every Python without having it.

    python tools/generate_images.py [3.10 3.14t ...]

It needs those Pythons, which `./run test --all` installs, and takes all of them by default. Run it again
when a target changes, or when a decoder reads bytes that it didn't read before. For arm64's images:

    PYTHONPATH=tests python -m support.arm64 --fetch tests/fixtures/images \\
        python tools/generate_images.py 3.10 3.12
"""

import importlib
import json
import lzma
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.heap import space as heap_space
from fleetprof_workers.probe.cpython.heap.names import MAX_LENGTH as CENSUS_NAME_BYTES
from fleetprof_workers.probe.cpython.identify import Symbols, find_runtime
from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.objects import TYPE_NAME_BYTES
from fleetprof_workers.probe.cpython.stacks import PAGE
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.resident_memory import ResidentMemory

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
images = importlib.import_module("support.images")
pythons = importlib.import_module("support.pythons")

Decode = Callable[[Any, Symbols], object]

# By target: its arguments, and what decodes it.
TARGETS: dict[str, tuple[list[str], Decode]] = {
    "stack_zoo": (["3"], images.threads_in),
    "task_zoo": (["2", "0"], images.tasks_in),
    "heap_zoo": ([], images.census_of),
}
# The target finds itself and its library under this name, which is the same on every machine.
_HERE = "/proc/self/cwd"
_SMALLEST_PART_BYTES = 64
_C_NAME = re.compile(rb"[\w.]{3,}\0")
# The interpreter still learns some real paths, which can lie next to an object that is read.
_FOLDERS = (Path.home(), TESTS.parent, (TESTS.parent / ".tools").resolve(), Path(tempfile.gettempdir()))
_LOCAL_PATH = re.compile(b"(?:%b)/[!-~]*" % b"|".join(re.escape(bytes(folder)) for folder in _FOLDERS))


class Recording(images.Image):  # type: ignore[misc, name-defined]
    """An image that fetches its pages from a live process, and notes which bytes are read."""

    def __init__(self, memory: ResidentMemory, space: AddressSpace, own_view: object) -> None:
        self._memory, self._space = memory, space
        self.saved: dict[str, Any] = {"own_view": own_view, "symbols": {}, "file_mappings": [], "bytes": []}
        super().__init__(self.saved | {"writable": memory.writable, "mapped": []})
        self.symbols, self.is_live = self._symbol, True
        self._kept: set[int] = set()
        # Reads of whole pages, of which a decoder uses only some parts.
        self._bulk: set[tuple[int, int]] = set()
        # Addresses that are to read as zeros.
        self.hidden: list[range] = []

    def _symbol(self, name: str) -> int | None:
        address = self.saved["symbols"][name] = self._space.variable_address(self._space.interpreter, name)
        return address

    def file_mapping_at(self, address: int) -> range:
        mapping = self._space.file_mapping_at(address)
        self.saved["file_mappings"] = [[mapping.start, mapping.stop]]
        return mapping

    def page(self, address: int) -> bytearray | None:
        if (
            address not in self.pages
            and self.is_live
            and len(data := self._space.read(address, PAGE)) == PAGE
        ):
            self.pages[address] = bytearray(_LOCAL_PATH.sub(lambda path: bytes(len(path[0])), data))
            for span in self.hidden:
                for hidden in range(max(span.start, address), min(span.stop, address + PAGE)):
                    self.pages[address][hidden - address] = 0
        page: bytearray | None = self.pages.get(address)
        return page

    def _parts(self, address: int, size: int) -> list[Any]:
        parts = list(super()._parts(address, size))
        if not self.is_live:
            return parts
        if address % PAGE == size % PAGE == 0:
            self._bulk.add((address, size))
        elif size in (TYPE_NAME_BYTES, CENSUS_NAME_BYTES) and (
            name := _C_NAME.match(b"".join(map(bytes, parts)))
        ):
            # What follows the name is not used.
            self._kept.update(range(address, address + name.end()))
        else:
            self._kept.update(range(address, address + size))
        return parts

    def minimise(self, decode: Decode) -> None:
        """Leaves only the bytes that were read, and of whole pages only the parts that change the result."""
        expected = decode(self, self.symbols)
        self.is_live = False
        in_bulk = {page for address, size in self._bulk for page in range(address, address + size, PAGE)}
        for page in self.pages.keys() - in_bulk:
            self._clear(page, PAGE)

        def is_unchanged() -> bool:
            with suppress(BadRead, UnknownInterpreter):
                return decode(self, self.symbols) == expected
            return False

        pending = [(address, 1 << (size - 1).bit_length()) for address, size in sorted(self._bulk)]
        while pending:
            address, size = pending.pop()
            pages = in_bulk.intersection(self.pages, range(address & -PAGE, address + size, PAGE))
            before = {page: self.pages[page].copy() for page in pages}
            for page in pages:
                self._clear(max(page, address), min(size, PAGE))
            if any(self.pages[page] != before[page] for page in pages) and not is_unchanged():
                self.pages.update(before)
                if size > _SMALLEST_PART_BYTES:
                    pending += [(address, size // 2), (address + size // 2, size // 2)]
        if not is_unchanged():
            raise SystemExit("the image doesn't decode as its process did")

    def _clear(self, address: int, size: int) -> None:
        """Within one page."""
        page = self.pages[address & -PAGE]
        for each in range(address, address + size):
            if each not in self._kept:
                page[each % PAGE] = 0

    def to_save(self) -> dict[str, Any]:
        mapped: list[list[int]] = []
        runs = []
        for address, page in sorted(self.pages.items()):
            if mapped and mapped[-1][1] == address:
                mapped[-1][1] += PAGE
            else:
                mapped.append([address, address + PAGE])
            # Up to 32 zeros in a row stay inside a run.
            for run in re.finditer(rb"[^\0](?:\0{0,32}+[^\0])*", page):
                runs.append([address + run.start(), run[0].hex()])
        return self.saved | {"writable": self.writable, "mapped": mapped, "bytes": runs}


@contextmanager
def running(python: Path, target: str, arguments: list[str]) -> Iterator[tuple[int, object]]:
    """Its pid and its own view. It has none of our environment, and its files have neutral paths."""
    prefix = subprocess.check_output([python, "-c", "import sys; print(sys.base_prefix)"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "python").symlink_to(prefix)
        Path(folder, f"{target}.py").write_bytes((TESTS / "targets" / f"{target}.py").read_bytes())
        argv = ["python", "-S", "-B", f"{_HERE}/{target}.py", *arguments]
        environment = {"PYTHONHOME": f"{_HERE}/python", "PYTHONUTF8": "1"}
        with subprocess.Popen(argv, executable=python, cwd=folder, env=environment, stdout=-1) as process:
            try:
                own_view = json.loads(process.stdout.readline() if process.stdout else "")
                # For its main thread to get from there to its wait.
                time.sleep(0.5)
                yield process.pid, own_view
            finally:
                process.kill()


def _other_modules(image: Recording) -> list[range]:
    """Their headers. Without those a census counts only what the target's own module holds."""
    runtime = find_runtime(image, image.symbols)
    objects, (interpreter,) = runtime.objects, runtime.interpreters()
    modules = objects.dict_items(objects.word(interpreter + objects.layout.interpreter_modules))
    own = runtime.module(interpreter, "__main__")
    return [range(module, module + objects.layout.object_head) for _, module in modules if module != own]


def take_image(python: Path, target: str) -> dict[str, Any]:
    arguments, decode = TARGETS[target]
    with (
        running(python, target, arguments) as (pid, own_view),
        closing(ResidentMemory(pid)) as memory,
        closing(AddressSpace(pid)) as space,
        # A census would also read the bytes between neighbouring objects.
        mock.patch.object(heap_space, "_MAX_GAP_BYTES", 0),
    ):
        image = Recording(memory, space, own_view)
        if decode is images.census_of:
            image.hidden = _other_modules(Recording(memory, space, own_view))
        image.minimise(decode)
    content = b"".join(page for _, page in sorted(image.pages.items())) + json.dumps(own_view).encode()
    if path := _LOCAL_PATH.search(content):
        raise SystemExit(f"the image of {target} has the path {path[0]!r}. Try again.")
    return image.to_save()


def main() -> None:
    suffix = images.ARM64 if arch.IS_ARM else ""
    for build in sys.argv[1:] or pythons.ALL:
        saved = {target: take_image(pythons.python_of(build), target) for target in TARGETS}
        data = lzma.compress(
            json.dumps(saved, separators=(",", ":")).encode(), preset=9 | lzma.PRESET_EXTREME
        )
        (images.FOLDER / f"{build}{suffix}.json.xz").write_bytes(data)
        print(f"{build}: {len(data):,} bytes", flush=True)


if __name__ == "__main__":
    main()
