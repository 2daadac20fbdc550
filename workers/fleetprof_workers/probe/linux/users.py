"""The names of the node's users.

In a container, the agent's own /etc/passwd is its image's. The node's is the one that pid 1 sees.
"""

import os
import pwd
import time
from contextlib import suppress
from functools import lru_cache

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.user_files import UserFiles

_PASSWD = "/etc/passwd"
_MAX_PASSWD_BYTES = 16 * 2**20
_CACHE_SECONDS = 60


def user_name(uid: int) -> str:
    """The uid as text if it has no name."""
    return _user_name(uid, int(time.monotonic() // _CACHE_SECONDS))


@lru_cache(maxsize=1024)
def _user_name(uid: int, period: int) -> str:
    if (names := _names_outside(period)) is not None:
        return names.get(uid, str(uid))
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@lru_cache(maxsize=1)
def _names_outside(period: int) -> dict[int, str] | None:
    """None where libc's own lookup, which also knows LDAP's users, is the right one or the only one."""
    # A pid 1 that isn't root may be a target in the agent's pod, which must not choose its own name.
    if procfs.status(1).get("Uid", "").split()[:2] != ["0", "0"]:
        return None
    with suppress(OSError):
        if not (os.path.exists(_PASSWD) and os.path.samefile(_PASSWD, f"/proc/1/root{_PASSWD}")):
            text = UserFiles(1).read(_PASSWD, _MAX_PASSWD_BYTES).content.decode(errors="replace")
            # Of several names for one uid, the first counts.
            rows = [line.split(":") for line in reversed(text.splitlines())]
            return {int(row[2]): row[0] for row in rows if len(row) > 2 and row[2].isdecimal()}
    return None
