"""The commands that find a Python on the far side, and make it wait for the probe's code.

They pass through ssh to the user's login shell, which may be csh or fish. So they have no single quote,
backslash, exclamation mark or line break.
"""

import sys

# The first word that a suitable Python prints. The next two say which bytecode it runs.
READY = "fleetprof-probe"
# The exit status when there is none.
NO_PYTHON = 86
PROBE = "fleetprof_workers.probe"

_BOOT = ";".join(
    [
        "import sys",
        f"sys.version_info<(3,10) and sys.exit({NO_PYTHON})",
        "import marshal,zlib,_ctypes",
        f'print(chr(10)+"{READY}",sys.implementation.cache_tag,sys.version_info[3],flush=True)',
        "BUNDLE=zlib.decompress(marshal.load(sys.stdin.buffer))",
        "exec(marshal.loads(BUNDLE)[0])",
    ]
)
# Our own version comes first, because it needn't compile what we send.
_NAMES = dict.fromkeys(
    [f"python3.{sys.version_info.minor}", "python3", "python", *(f"python3.{n}" for n in range(15, 9, -1))]
)
# $1 is the boot code. After those on PATH it tries the Pythons that are running. Another user's could be any
# program, so it takes only our own, and under sudo those of the user who ran that. A probe that has started
# exits with 0, or by a signal.
_SEARCH = "; ".join(
    [
        "b=$1",
        f't() {{ "$1" -I -S -c "$b" {PROBE}; s=$?; [ $s -gt 0 ] && [ $s -lt 128 ] || exit $s; }}',
        f"for p in {' '.join(_NAMES)}",
        "do command -v $p >/dev/null && t $p",
        "done",
        "for d in /proc/[0-9]*",
        'do [ -O $d ] || { [ -n "$SUDO_UID" ] && [ "$(stat -c %u $d 2>&-)" = "$SUDO_UID" ]; } || continue',
        "p=$(readlink -f $d/exe 2>&-)",
        'case "${p##*/}" in python|python3*) [ "$p" -ef $d/exe ] && t "$p";; esac',
        "done",
        f"exit {NO_PYTHON}",
    ]
)


def with_python(python: str) -> list[str]:
    return [python, "-I", "-S", "-c", _BOOT, PROBE]


def on_host(python: str | None, *, sudo: bool) -> list[str]:
    """Nobody could type sudo's password, since the probe has the standard input."""
    command = with_python(python) if python else ["sh", "-c", _SEARCH, "sh", _BOOT]
    return ["sudo", "-n", "--", *command] if sudo else command


def in_container(python: str | None, program: str) -> list[list[str]]:
    """An image may have no shell. `program` is the one that the container runs, if that is known."""
    if python:
        return [with_python(python)]
    own = [program] if program.rpartition("/")[2].startswith("python") else []
    return [on_host(None, sudo=False), *map(with_python, dict.fromkeys([*own, "python3", "python"]))]
