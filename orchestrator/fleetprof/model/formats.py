"""The formats of a result. The table is here, apart from the renderers, because the client needs it too."""

from os import PathLike
from pathlib import PurePath
from typing import NamedTuple

from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS, TRACED_KINDS

_JSON = "application/json"
_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_BINARY = "application/octet-stream"


class Format(NamedTuple):
    media_type: str
    # The first is the preferred one.
    extensions: tuple[str, ...]
    # Whether a diff has this format too.
    diff: bool = False
    kinds: tuple[str, ...] = tuple(KINDS)
    # Made on the node and stored with the result, so it exists only for one whole process.
    attachment: bool = False
    # Whether a file name with one of its extensions selects it.
    by_extension: bool = True

    @property
    def extension(self) -> str:
        return self.extensions[0]

    @property
    def is_binary(self) -> bool:
        return self.media_type == _BINARY


# Each but the attachments is rendered by the module of its name in `fleetprof.formats`.
FORMATS = {
    "summary": Format(_JSON, (".summary.json",), diff=True),
    "text": Format(_TEXT, (".txt",), diff=True),
    "markdown": Format("text/markdown; charset=utf-8", (".md",), diff=True),
    "speedscope": Format(_JSON, (".speedscope.json", ".speedscope", ".json")),
    "collapsed": Format(_TEXT, (".collapsed", ".folded")),
    "pprof": Format(_BINARY, (".pb.gz", ".pprof")),
    "svg": Format("image/svg+xml", (".svg",), diff=True),
    "html": Format(_HTML, (".html", ".htm"), diff=True),
    "viewer": Format(_JSON, (".viewer.json",), diff=True),
    "memray": Format(_BINARY, (".bin", ".memray"), kinds=TRACED_KINDS, attachment=True),
    "memray-flamegraph": Format(
        _HTML, (".flamegraph.html",), kinds=TRACED_KINDS, attachment=True, by_extension=False
    ),
    "memray-table": Format(_HTML, (".table.html",), kinds=TRACED_KINDS, attachment=True, by_extension=False),
}
_FORMAT_OF_EXTENSION = {
    extension: name
    for name, format in FORMATS.items()
    if format.by_extension
    for extension in format.extensions
}


def format_for_path(path: str | PathLike[str]) -> str:
    """The format that a file's extension stands for. The longest match wins, whatever its case."""
    name = PurePath(path).name
    matches = [extension for extension in _FORMAT_OF_EXTENSION if name.lower().endswith(extension)]
    if not matches:
        raise RequestRefused(
            ErrorCode.INVALID_REQUEST,
            f"The extension of {shorten(name, 100)!r} names no format.",
            f"End the file's name with one of: {', '.join(_FORMAT_OF_EXTENSION)}.",
        )
    return _FORMAT_OF_EXTENSION[max(matches, key=len)]
