"""The viewer's script and style sheet, each joined from its files, to be inlined or served."""

from functools import cache
from importlib.resources import files

# Each script uses only those before it.
_SCRIPTS = (
    "dom.js",
    "format.js",
    "profile.js",
    "tree.js",
    "functions.js",
    "paint.js",
    "tooltip.js",
    "flame.js",
    "calls.js",
    "table.js",
    "dumps.js",
    "heading.js",
    "toolbar.js",
    "state.js",
    "attach.js",
    "diff.js",
    "mount.js",
)
_STYLESHEETS = (
    "theme.css",
    "base.css",
    "heading.css",
    "graph.css",
    "table.css",
    "dumps.css",
    "diff.css",
    "narrow.css",
)


@cache
def read(name: str) -> str:
    return files("fleetprof.formats.viewer").joinpath(name).read_text(encoding="utf-8")


def script() -> str:
    """Defines the one global, `FleetprofViewer`."""
    return "\n".join(map(read, _SCRIPTS))


def stylesheet() -> str:
    """Styles nothing outside the element that the viewer is mounted in."""
    return "\n".join(map(read, _STYLESHEETS))
