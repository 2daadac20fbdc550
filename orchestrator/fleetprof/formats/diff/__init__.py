"""Every format that is rendered from a diff. A client can use `diff_text` on the API's JSON alone."""

from collections.abc import Callable
from dataclasses import dataclass

from fleetprof.formats import html
from fleetprof.formats.diff import markdown, svg, viewer, wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.diff.text import diff_text
from fleetprof.formats.shared.json_bytes import json_bytes
from fleetprof.model.formats import EXTENSIONS

__all__ = ["DIFF_FORMATS", "DiffFormat", "DiffReport", "diff_text"]


@dataclass(frozen=True)
class DiffFormat:
    name: str
    media_type: str
    extension: str
    render: Callable[[DiffReport], bytes]


def _summary(report: DiffReport) -> bytes:
    return json_bytes(report.diff.model_dump(mode="json"))


def _text(report: DiffReport) -> bytes:
    return diff_text(report.diff).encode()


def _html(report: DiffReport) -> bytes:
    return html.page(wording.title(report.diff), viewer.render(report))


DIFF_FORMATS: dict[str, DiffFormat] = {
    name: DiffFormat(name, media_type, EXTENSIONS[name], render)
    for name, media_type, render in (
        ("summary", "application/json", _summary),
        ("text", "text/plain; charset=utf-8", _text),
        ("markdown", "text/markdown; charset=utf-8", markdown.render),
        ("svg", "image/svg+xml", svg.render),
        ("html", "text/html; charset=utf-8", _html),
        ("viewer", "application/json", viewer.render),
    )
}
