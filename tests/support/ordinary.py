"""Running things as a user who isn't root, where the tests themselves run as root."""

import os
import sys
from pathlib import Path

from support.processes import require_program

NOBODY = 65534
# Without the secure bit, access(2) ignores the capability, and so `which` finds nothing.
_READ_ANY = [
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
    "--securebits=+no_setuid_fixup",
]


def as_ordinary_user():
    """A command prefix. Where Python or the checkout is in a private folder, the user may read any file."""
    if os.geteuid() != 0:
        return []
    ours = (Path(sys.executable).resolve(), Path(sys.executable), Path(__file__))
    needed = any(not folder.stat().st_mode & 1 for path in ours for folder in path.parents)
    read_any = _READ_ANY if needed else []
    return [require_program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *read_any]
