"""TLS files that are read again when they change, so that a renewal needs no restart."""

import logging
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from fleetprof.common.tls import server_context

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


class Reloaded(Generic[Loaded]):
    """A certificate and its key are seldom replaced at one moment, so the last good value stays in use."""

    def __init__(self, load: Callable[..., Loaded], *paths: Path) -> None:
        self._load, self._paths = load, paths
        self._version = self._read_version()
        self._value = load(*paths)

    def _read_version(self) -> object:
        try:
            return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in map(os.stat, self._paths)]
        except OSError:
            return None

    def current(self) -> Loaded:
        if (version := self._read_version()) != self._version:
            self._version = version
            try:
                self._value = self._load(*self._paths)
                log.info("loaded the new %s", self._paths[0])
            except (OSError, ValueError) as error:
                log.warning("keeping the earlier %s: %s", self._paths[0], error)
        return self._value


def keep_renewed(context: ssl.SSLContext, cert: Path, key: Path) -> None:
    """Loading into the same context would keep an old certificate whose key is of another type."""
    contexts = Reloaded(server_context, cert, key)
    context.sni_callback = lambda connection, *_: setattr(connection, "context", contexts.current())
