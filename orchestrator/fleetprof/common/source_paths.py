"""Where a frame's code comes from, judged by its path alone."""

import re
from functools import lru_cache

_INSTALL_ROOT = re.compile(r"^.*/(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)/")
_NATIVE = re.compile(r"\.(?:so(?:\.[\w.]+)?|c|cc|cpp|cxx|cu|h|hpp|rs|S|in|inc)$")
# The wrappers that installers write for console scripts, such as .venv/bin/gunicorn.
_LAUNCHER = re.compile(r"(?:env[^/]*|/usr|/local|/versions/[^/]+)/bin/[^/.]+$|/bin/python[\d.]*$")
# Frozen modules, and code made at run time: a dataclass's methods, the line that starts a child process.
_GENERATED = ("<frozen ", "<string>", "<attrs generated ", "<decorator-gen-", "<__array_function__ ")
# What `fleetprof exec` and `-- COMMAND` run at the start of a Python process.
BOOTSTRAP_FILE = "/fleetprof/cli/bootstrap/sitecustomize.py"


@lru_cache(maxsize=65536)
def is_application(file: str) -> bool:
    """False for the standard library, installed packages and native code."""
    if not file or file.startswith(_GENERATED) or file.endswith(BOOTSTRAP_FILE):
        return False
    return not (_INSTALL_ROOT.match(file) or _NATIVE.search(file) or _LAUNCHER.search(file))


@lru_cache(maxsize=65536)
def short_path(file: str) -> str:
    """A library's file by its import path (`json/decoder.py`). Other paths keep their last two parts."""
    if root := _INSTALL_ROOT.match(file):
        return file[root.end() :]
    return "/".join(file.split("/")[-2:]) if file.count("/") > 2 else file
