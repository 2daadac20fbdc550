"""The formats of a result. The table is here, apart from the renderers, because the client needs it too."""

from functools import partial
from os import PathLike
from pathlib import PurePath
from typing import NamedTuple

from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS, SAMPLED_KINDS, TRACED_KINDS

_JSON = "application/json"
_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_BINARY = "application/octet-stream"


class Format(NamedTuple):
    media_type: str
    # The first is the preferred one.
    extensions: tuple[str, ...]
    # Describes it in the web pages' Download menu. A format without a label is not listed there.
    label: str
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


_memray_format = partial(Format, kinds=TRACED_KINDS, attachment=True)

# In the order of the Download menu. Each format that is not an attachment is rendered by the module of the
# same name in `fleetprof.formats`.
FORMATS = {
    "html": Format(_HTML, (".html", ".htm"), "This viewer, in one file", diff=True),
    "svg": Format("image/svg+xml", (".svg",), "A flame graph", diff=True),
    "speedscope": Format(_JSON, (".speedscope.json", ".speedscope", ".json"), "For speedscope"),
    "trace": Format(_JSON, (".trace.json",), "A timeline for Perfetto", kinds=SAMPLED_KINDS),
    "pprof": Format(_BINARY, (".pb.gz", ".pprof"), "For go tool pprof"),
    "collapsed": Format(_TEXT, (".collapsed", ".folded"), "For flamegraph.pl"),
    "markdown": Format("text/markdown; charset=utf-8", (".md",), "For a chat or ticket", diff=True),
    "text": Format(_TEXT, (".txt",), "Everything, as plain text", diff=True),
    "brief": Format(_TEXT, (".brief.txt",), "As the terminal shows it", diff=True),
    "summary": Format(_JSON, (".summary.json",), "JSON", diff=True),
    "viewer": Format(_JSON, (".viewer.json",), "", diff=True),
    "memray": _memray_format(_BINARY, (".bin", ".memray"), "The raw capture"),
    "memray-flamegraph": _memray_format(_HTML, (".flamegraph.html",), "In a new tab", by_extension=False),
    "memray-table": _memray_format(_HTML, (".table.html",), "In a new tab", by_extension=False),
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
