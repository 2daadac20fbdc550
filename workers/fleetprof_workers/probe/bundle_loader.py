"""Runs a module of the probe from a bundle in memory, on a host where nothing of ours is installed.

The bundle is a marshalled pair: this file's source, and the other files by their paths. A module is source
under its `.py` path, or marshalled code under `.pyc`. `fleetprof.cli.reach.bundle` makes it. The code that
reads it there runs this file with the bundle in `BUNDLE`. The first argument names the module to run.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_CHILD = "import marshal,sys;BUNDLE=open(sys.argv.pop(1),'rb').read();exec(marshal.loads(BUNDLE)[0])"


class BundleImporter:
    def __init__(self, bundle: bytes) -> None:
        self._bundle, self._fd = bundle, -1
        self._files: dict[str, bytes] = marshal.loads(bundle)[1]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        base = name.replace(".", "/")
        for file in (f"{base}/__init__.pyc", f"{base}.pyc", f"{base}/__init__.py", f"{base}.py"):
            if file in self._files:
                spec = ModuleSpec(name, self, origin=file, is_package="__init__" in file)  # type: ignore[arg-type]
                spec.has_location = True
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.code_of(module.__file__ or ""), vars(module))

    def code_of(self, file: str) -> CodeType:
        content = self._files[file]
        code: CodeType = marshal.loads(content) if file.endswith("c") else compile(content, file, "exec")
        return code

    def get_data(self, path: str) -> bytes:
        return self._files[path]

    def arguments_for(self, module: str) -> list[str]:
        """What follows `python` to run a module of this bundle in a child, while this process lives."""
        if self._fd < 0:
            from fleetprof_workers.probe.linux import memory_files

            self._fd = memory_files.create("fleetprof-bundle", sealable=True)
            with open(self._fd, "wb", closefd=False) as file:
                file.write(self._bundle)
            memory_files.seal(self._fd)
        return ["-c", _CHILD, f"/proc/{os.getpid()}/fd/{self._fd}", module]


def _run(bundle: bytes) -> None:
    sys.dont_write_bytecode = True
    importer = BundleImporter(bundle)
    sys.meta_path.insert(0, importer)
    name = sys.argv.pop(1)
    spec = importer.find_spec(f"{name}.__main__") or importer.find_spec(name)
    assert spec and spec.origin
    __import__(spec.parent or "")
    exec(importer.code_of(spec.origin), {"__name__": "__main__", "__package__": spec.parent})


_run(globals().pop("BUNDLE"))
