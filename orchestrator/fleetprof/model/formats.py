"""The formats' names and file extensions. The client imports this, so it loads no renderer."""

from os import PathLike
from pathlib import PurePath

from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten

# The first extension of each format is the preferred one.
_EXTENSIONS = {
    "summary": (".summary.json",),
    "text": (".txt",),
    "markdown": (".md",),
    "speedscope": (".speedscope.json", ".speedscope", ".json"),
    "collapsed": (".collapsed", ".folded"),
    "pprof": (".pb.gz", ".pprof"),
    "svg": (".svg",),
    "html": (".html", ".htm"),
    "viewer": (".viewer.json",),
    "memray": (".bin", ".memray"),
}
_FORMAT_OF_EXTENSION = {extension: name for name, known in _EXTENSIONS.items() for extension in known}

FORMAT_NAMES = tuple(_EXTENSIONS)
EXTENSIONS = {name: known[0] for name, known in _EXTENSIONS.items()}


def format_for_path(path: str | PathLike[str]) -> str:
    """The format that a file's extension stands for. The longest match wins, whatever its case."""
    name = PurePath(path).name
    matches = [extension for extension in _FORMAT_OF_EXTENSION if name.lower().endswith(extension)]
    if not matches:
        raise RequestRefused(
            "invalid_request",
            f"The extension of {shorten(name, 100)!r} names no format.",
            f"End the file's name with one of: {', '.join(_FORMAT_OF_EXTENSION)}.",
        )
    return _FORMAT_OF_EXTENSION[max(matches, key=len)]
