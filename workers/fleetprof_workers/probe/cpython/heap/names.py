"""The only place where a census reads text from its target. Nothing that fails these checks is reported."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.objects import Objects

MAX_LENGTH = 200
# The import system sets `__file__` before the module's code runs.
_FIRST_GLOBALS = 16
_DOTTED_NAME = re.compile(r"[^\W\d][\w.<>\[\], -]*")
_FILE = re.compile(r".*\.(py[cwx]?|so)")


def _text(objects: Objects, address: int | None, limit: int = MAX_LENGTH) -> str:
    with suppress(BadRead):
        return objects.text(address or 0, limit).value
    return ""


def identifier(objects: Objects, address: int) -> str:
    """A name as the compiler stores one, or "". A string that was made from data is not interned."""
    layout = objects.layout
    with suppress(BadRead):
        if word_in(read(objects.memory, address + layout.str_state, 4), 0) >> layout.str_interned_bit & 3:
            text = _text(objects, address)
            return text if text.isidentifier() else ""
    return ""


def dotted_name(objects: Objects, address: int | None) -> str:
    """The name of a module or a class, or ""."""
    return checked(_text(objects, address))


def c_name(objects: Objects, address: int) -> str:
    data = objects.memory.gather((address, MAX_LENGTH)) or b""
    return checked(data.partition(b"\0")[0].decode(errors="replace"))


def checked(name: str) -> str:
    return name if _DOTTED_NAME.fullmatch(name) else ""


def name_and_file(objects: Objects, namespace: Iterator[tuple[int, int]]) -> tuple[str, str]:
    """From the items of a module's namespace. Both are "" for any other dict."""
    with suppress(BadRead):
        items = list(islice(namespace, _FIRST_GLOBALS))
        if objects.find(iter(items), "__spec__"):
            file = _text(objects, objects.find(iter(items), "__file__"), 1024)
            name = dotted_name(objects, objects.find(iter(items), "__name__"))
            return name, file if _FILE.fullmatch(file) else ""
    return "", ""
