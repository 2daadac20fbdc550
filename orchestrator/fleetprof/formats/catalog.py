"""Finds the renderer of each format in `fleetprof.model.formats`: `render` in the module of its name."""

from collections.abc import Callable
from importlib import import_module

from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.report import Report
from fleetprof.model.formats import FORMATS

RENDERERS: dict[str, Callable[[Report], bytes]] = {
    name: import_module(f"fleetprof.formats.{name}").render
    for name, format in FORMATS.items()
    if not format.attachment
}
DIFF_RENDERERS: dict[str, Callable[[DiffReport], bytes]] = {
    name: import_module(f"fleetprof.formats.diff.{name}").render
    for name, format in FORMATS.items()
    if format.diff
}
