"""Every format that is rendered from a profile."""

from collections.abc import Callable
from dataclasses import dataclass

from fleetprof.formats import collapsed, html, markdown, pprof, speedscope, summary, svg, text, viewer
from fleetprof.formats.report import Report
from fleetprof.model.formats import EXTENSIONS


@dataclass(frozen=True)
class Format:
    name: str
    media_type: str
    extension: str
    render: Callable[[Report], bytes]


FORMATS: dict[str, Format] = {
    name: Format(name, media_type, EXTENSIONS[name], render)
    for name, media_type, render in (
        ("summary", "application/json", summary.render),
        ("text", "text/plain; charset=utf-8", text.render),
        ("markdown", "text/markdown; charset=utf-8", markdown.render),
        ("speedscope", "application/json", speedscope.render),
        ("collapsed", "text/plain; charset=utf-8", collapsed.render),
        ("pprof", "application/octet-stream", pprof.render),
        ("svg", "image/svg+xml", svg.render),
        ("html", "text/html; charset=utf-8", html.render),
        ("viewer", "application/json", viewer.render),
    )
}
