"""Finds the renderer of each format in `fleetprof.model.formats`: `render` in the module of its name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from fleetprof.model.formats import FORMATS

if TYPE_CHECKING:
    from fleetprof.formats.diff.report import DiffReport
    from fleetprof.formats.report import Report


def _render(module: str, report: object) -> bytes:
    """Imported on first use, since a command needs only one or two."""
    rendered: bytes = import_module(f"fleetprof.formats.{module}").render(report)
    return rendered


RENDERERS: dict[str, Callable[[Report], bytes]] = {
    name: partial(_render, name) for name, format in FORMATS.items() if not format.attachment
}
DIFF_RENDERERS: dict[str, Callable[[DiffReport], bytes]] = {
    name: partial(_render, f"diff.{name}") for name, format in FORMATS.items() if format.diff
}
