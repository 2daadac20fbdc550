"""Where a frame's code comes from, judged by its path alone."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

_Row = TypeVar("_Row")
_INSTALL_ROOT = re.compile(r"^.*/(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)/")
_NATIVE = re.compile(r"\.(?:so(?:\.[\w.]+)?|c|cc|cpp|cxx|cu|h|hpp|rs|S|in|inc)$")
_LIBRARY = re.compile(r"\.so(?:\.[\w.]+)?$")
# The wrappers that installers write for console scripts, such as .venv/bin/gunicorn.
_LAUNCHER = re.compile(
    r"(?:env[^/]*|/usr|/local|/versions/[^/]+)/bin/[^/.]+$"
    r"|/bin/(?:python[\d.]*|gunicorn|uvicorn|hypercorn|daphne|celery"
    r"|flask|fastapi|django-admin|torchrun|pytest)$"
)
# Code without a file that a person has typed, or that cloudpickle has sent to a worker.
_TYPED = ("<stdin>", "<stdin-", "<console>", "<ipython-input-", "<python-input-", "<dynamic-code>")
# What `fleetprof exec` and `-- COMMAND` run at the start of a Python process.
BOOTSTRAP_FILE = "/fleetprof/cli/bootstrap/sitecustomize.py"
# The file of a program that `python -c` runs. A dataclass's methods and other generated code have it too, so
# the path alone doesn't make it the application's.
COMMAND_FILE = "<string>"
# The file of native code that is in no library, such as a JIT's.
NO_FILE = "?"
# Ends the stack of a thread that is in the garbage collector.
COLLECTOR_FRAME = ("<garbage collection>", "", 0)


def is_generated(file: str) -> bool:
    """Frozen modules, and code made at run time: a dataclass's methods, SQLAlchemy's wrappers."""
    return file.startswith("<") and not file.startswith(_TYPED)


def is_native(file: str) -> bool:
    """A library, or the source of compiled code."""
    return bool(_NATIVE.search(file))


@lru_cache(maxsize=65536)
def is_application(file: str, packages: tuple[str, ...] = ()) -> bool:
    """False for the standard library, native code, and installed packages other than `packages`."""
    if file in ("", NO_FILE) or is_generated(file) or file.endswith(BOOTSTRAP_FILE):
        return False
    if module := installed_module(file):
        return any(module == package or module.startswith(package + ".") for package in packages)
    return not (_INSTALL_ROOT.match(file) or is_native(file) or _LAUNCHER.search(file))


@lru_cache(maxsize=65536)
def installed_module(file: str) -> str:
    """The dotted name of a Python file in site-packages. Empty for any other file."""
    root = _INSTALL_ROOT.match(file)
    if not (root and root[0].endswith("-packages/") and file.endswith(".py")):
        return ""
    return file[root.end() : -len(".py")].replace("/", ".")


@lru_cache(maxsize=65536)
def library_module(file: str) -> str:
    """The dotted name of a module in site-packages or the standard library. Empty for any other file."""
    if root := _INSTALL_ROOT.match(file):
        return file[root.end() :].removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return file[len("<frozen ") : -1] if file.startswith("<frozen ") else ""


def row_of(table: Mapping[str, Mapping[str, _Row]], function: str, file: str) -> _Row | None:
    """`table` is by module, and then by functions' names without their classes, joined with spaces."""
    name, rows = function.rpartition(".")[2], table.get(library_module(file), {})
    return next((row for names, row in rows.items() if name in names.split()), None)


@lru_cache(maxsize=65536)
def short_path(file: str) -> str:
    """A library's file by its import path (`json/decoder.py`). Other paths keep their end."""
    if root := _INSTALL_ROOT.match(file):
        return file[root.end() :]
    if _LIBRARY.search(file):
        return file.rpartition("/")[2]
    return "/".join(file.split("/")[-2:]) if file.count("/") > 2 else file
