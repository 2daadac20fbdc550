"""Imports memray from the sources and descriptors that the agent sent. Needs no file in the target."""

from __future__ import annotations

import _imp
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FAST_SWITCH_SECONDS = 0.0001
# A frozen program has only the modules that it uses. memray imports these, but doesn't use them to trace.
_STAND_INS: dict[str, dict[str, None]] = {"platform": {}, "__future__": {"annotations": None}}


class FastSwitching:
    """Shortens the GIL's switch interval, so that our imports are quick in a busy target.

    An import releases the GIL for each file that it opens, and a busy thread then keeps it for an interval.
    """

    def __init__(self) -> None:
        self._original = sys.getswitchinterval()
        sys.setswitchinterval(_FAST_SWITCH_SECONDS)
        self._shortened: float | None = sys.getswitchinterval()

    def end(self) -> None:
        if sys.getswitchinterval() == self._shortened != self._original:
            # Python rounds the interval down to whole microseconds.
            sys.setswitchinterval(self._original + 1e-7)
        self._shortened = None


def path_of(fd: int) -> str:
    """The loader caches libraries by path, so this returns a path that no other thread would use."""
    return f"/proc/{os.readlink('/proc/thread-self')}/fd/{fd}"


def import_threading() -> None:
    """Before 3.13, `threading` treats the thread that first imports it as the main thread. This corrects it.

    Otherwise the target would wait for our thread when it exits, and asyncio would refuse to handle signals.
    """
    if "threading" in sys.modules:
        return
    threading: Any = __import__("threading")
    main = threading._main_thread
    if main.ident == _thread.get_ident():
        del threading._active[main.ident]
        # The newest thread comes first.
        main._ident, main._native_id = list(sys._current_frames())[-1], os.getpid()
        threading._active[main.ident] = main
        getattr(threading, "_shutdown_locks", set()).discard(main._tstate_lock)
        main._tstate_lock = _thread.allocate_lock()
        main._tstate_lock.acquire()


def search_paths() -> dict[str, Any]:
    """What memray writes into a capture, to tell the standard library and packages from the application."""
    paths = [path for path in sys.path if isinstance(path, str) and path]
    return {
        "stdlib": os.path.dirname(getattr(os, "__file__", "")),
        "site_packages": [path for path in paths if path.endswith(("site-packages", "dist-packages"))],
        "sys_path": paths,
    }


def _can_import(name: str) -> bool:
    try:
        __import__(name)
    except ImportError:
        return False
    return True


class Importer:
    """`sources` maps module names to their text. `libraries` are descriptors; the last is the extension."""

    def __init__(self, sources: dict[str, str], libraries: list[int]) -> None:
        self._machinery: Any = __import__("importlib.machinery").machinery
        self._sources = sources
        *self._dependencies, self._extension = map(path_of, libraries)

    def load(self) -> dict[str, Any]:
        self._load_dependencies()
        lacking = [name for name in _STAND_INS if not _can_import(name)]
        for name in lacking:
            sys.modules[name] = type(sys)(name)
            vars(sys.modules[name]).update(_STAND_INS[name])
        sys.meta_path.insert(0, self)
        try:
            __import__("memray")
            return {name: sys.modules[name] for name in [*self._sources, "memray._memray"]}
        except BaseException:
            for name in [*self._sources, "memray._memray"]:
                sys.modules.pop(name, None)
            raise
        finally:
            sys.meta_path.remove(self)
            for name in lacking:
                sys.modules.pop(name, None)

    def _load_dependencies(self) -> None:
        """A library loads only after those that it depends on, so this retries while it makes progress."""
        waiting = self._dependencies
        while waiting:
            errors = {path: self._open(path) for path in waiting}
            failed = [path for path, error in errors.items() if error]
            if failed == waiting:
                raise ImportError("; ".join(sorted(set(errors.values()))))
            waiting = failed

    def _open(self, path: str) -> str:
        # Not every Python has ctypes. Importing a library that isn't a module fails, but leaves it loaded.
        try:
            _imp.create_dynamic(self._machinery.ModuleSpec("library", None, origin=path))
        except ImportError as error:
            return "" if "PyInit_library" in str(error) else str(error)
        return ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        machinery = self._machinery
        if name == "memray._memray":
            loader = machinery.ExtensionFileLoader(name, self._extension)
            return machinery.ModuleSpec(name, loader, origin=self._extension)
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        return machinery.ModuleSpec(name, self, is_package=is_package) if name in self._sources else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        exec(compile(self._sources[name], f"<{name}>", "exec", dont_inherit=True), vars(module))
