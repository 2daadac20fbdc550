"""The viewer's script and style sheet. Each is concatenated from its files, to be inlined or served."""

from functools import cache
from importlib.resources import files

# Each script has its own scope, and shares what it defines through `viewer`. It may use only earlier scripts.
_SCRIPTS = (
    "dom.js",
    "model/format.js",
    "model/words.js",
    "model/profile.js",
    "model/choice.js",
    "model/tree.js",
    "model/functions.js",
    "views/paint.js",
    "views/tooltip.js",
    "views/flame.js",
    "views/calls.js",
    "views/table.js",
    "views/dumps.js",
    "views/tasks.js",
    "views/application.js",
    "views/heading.js",
    "views/answer.js",
    "views/toolbar.js",
    "views/timeline.js",
    "state.js",
    "attach.js",
    "views/diff.js",
    "mount.js",
)
_STYLESHEETS = (
    "theme.css",
    "base.css",
    "heading.css",
    "graph.css",
    "timeline.css",
    "table.css",
    "dumps.css",
    "diff.css",
    "narrow.css",
)


@cache
def read(name: str) -> str:
    if name.endswith(".css"):
        return (files("fleetprof.viewer") / "styles" / name).read_text(encoding="utf-8")
    source = (files("fleetprof.viewer") / "scripts" / name).read_text(encoding="utf-8")
    return f'(function (viewer) {{\n"use strict";\n{source}}})((globalThis.FleetprofViewer ??= {{}}));\n'


def script() -> str:
    """Defines the one global, `FleetprofViewer`."""
    return "\n".join(map(read, _SCRIPTS))


def stylesheet() -> str:
    """Affects only the element that the viewer is mounted in."""
    return "\n".join(map(read, _STYLESHEETS))
