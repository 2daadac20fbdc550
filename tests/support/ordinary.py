"""Running things as a user who isn't root, even when the tests run as root."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.processes import clean_environment, require_program

NOBODY = 65534
# Without the secure bit, access(2) ignores the capability, and so `which` finds nothing.
_READ_ANY = [
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
    "--securebits=+no_setuid_fixup",
]


def as_ordinary_user(uid=NOBODY):
    """A command prefix. If Python or the checkout is in a private folder, the user may read any file."""
    if os.geteuid() != 0:
        return []
    ours = (Path(sys.executable).resolve(), Path(sys.executable), Path(__file__))
    needed = any(not folder.stat().st_mode & 1 for path in ours for folder in path.parents)
    read_any = _READ_ANY if needed else []
    return [require_program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *read_any]


@contextmanager
def world_writable_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def settings_for(home):
    """`home` is also the temporary folder and the data folder."""
    return {"HOME": home, "TMPDIR": home, "XDG_DATA_HOME": home}


def run_as_ordinary_user(argv, home, **variables):
    env = clean_environment(**settings_for(home), **variables)
    argv = [*as_ordinary_user(), *argv]
    return subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True, timeout=170)
