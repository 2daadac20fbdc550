"""Draws a flame graph as an SVG without scripts. The caller supplies each box's label and colour."""

import html
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fleetprof.common.text import printable, shorten
from fleetprof.formats.shared.flame_layout import Box, lay_out

_WIDTH = 1200
_MARGIN = 12
_GRAPH_WIDTH = _WIDTH - 2 * _MARGIN
_ROW_HEIGHT = 18
_LINE_HEIGHT = 19
# For the 11-pixel monospaced font in the boxes.
_CHARACTER_WIDTH = 6.7
_CAPTION_COLUMNS = 150
_CAPTION_LINES = 4
_TOOLTIP_LENGTH = 500
MAX_NAME_LENGTH = 200
# This keeps a file to a few megabytes.
MAX_BOXES = 8000

_PROLOG = (
    '<?xml version="1.0" encoding="UTF-8" standalone="no"?>\n'
    '<!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "http://www.w3.org/Graphics/SVG/1.1/DTD/svg11.dtd">'
)
# Attributes instead of a style sheet, which a Content-Security-Policy may block.
_CAPTION_STYLES = {
    "title": 'font-size="16" font-weight="bold"',
    "answer": 'font-weight="bold"',
    "plain": 'fill="#565f6b"',
    "missing": 'fill="#8a4b00"',
    "warning": 'fill="#8a4b00"',
}


class Caption(NamedTuple):
    # A key of `_CAPTION_STYLES`. Any other gives ordinary text.
    style: str
    text: str


class BoxStyle(NamedTuple):
    label: str
    tooltip: str
    colour: str


def visible_boxes(stacks: Sequence[Sequence[int]], weights: Sequence[float]) -> list[Box]:
    """The boxes that are at least half a pixel wide."""
    return lay_out(stacks, weights, min_share=0.5 / _GRAPH_WIDTH, max_boxes=MAX_BOXES)


def draw(
    boxes: Sequence[Box],
    style_of: Callable[[Box], BoxStyle],
    captions: Sequence[Caption],
    legend: Sequence[tuple[str, str]],
) -> bytes:
    """The root is at the top, next to the captions. `legend` has pairs of a colour and its meaning."""
    if len(boxes) == MAX_BOXES:
        cut = f"Only the {MAX_BOXES:,} widest boxes are drawn. The html format has all."
        captions = [*captions, Caption("warning", cut)]
    body = []
    y = _MARGIN
    for caption in captions:
        for line in textwrap.wrap(printable(caption.text), _CAPTION_COLUMNS, max_lines=_CAPTION_LINES):
            y += _LINE_HEIGHT
            style = _CAPTION_STYLES.get(caption.style, "")
            body.append(f'<text x="{_MARGIN}" y="{y}" {style}>{_xml(line)}</text>')
    y += _MARGIN
    if boxes:
        body += _legend(legend, y)
        y += _LINE_HEIGHT
        body.append('<g font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="11">')
        body += (_box(box, style_of(box), _GRAPH_WIDTH / boxes[0].weight, y) for box in boxes)
        body.append("</g>")
        y += (max(box.depth for box in boxes) + 1) * _ROW_HEIGHT
    height = y + _MARGIN
    return "\n".join(
        [
            _PROLOG,
            f'<svg xmlns="http://www.w3.org/2000/svg" version="1.1" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" '
            'fill="#1b2027">',
            '<rect width="100%" height="100%" fill="#ffffff"/>',
            *body,
            "</svg>\n",
        ]
    ).encode()


def _legend(legend: Sequence[tuple[str, str]], y: int) -> Iterator[str]:
    x = _MARGIN
    for colour, meaning in legend:
        yield f'<rect x="{x}" y="{y}" width="11" height="11" rx="2" fill="{_xml(colour)}"/>'
        yield f'<text x="{x + 16}" y="{y + 10}" font-size="12" fill="#565f6b">{_xml(meaning)}</text>'
        x += 32 + 6 * len(meaning)


def _box(box: Box, style: BoxStyle, scale: float, top: int) -> str:
    x, y, width = _MARGIN + box.start * scale, top + box.depth * _ROW_HEIGHT, box.weight * scale
    label = _fit(printable(style.label), int((width - 7) / _CHARACTER_WIDTH))
    text = f'<text x="{x + 4:.1f}" y="{y + 12}">{_xml(label)}</text>' if label else ""
    gap = 1 if width > 3 else 0
    return (
        f"<g><title>{_xml(shorten(style.tooltip, _TOOLTIP_LENGTH))}</title>"
        f'<rect x="{x:.1f}" y="{y}" width="{width - gap:.1f}" height="{_ROW_HEIGHT - 1}" '
        f'fill="{_xml(style.colour)}"/>{text}</g>'
    )


def _fit(label: str, columns: int) -> str:
    if columns < 3:
        return ""
    used = 0
    for index, character in enumerate(label):
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used > columns:
            return label[: index - 1] + "…"
    return label


def _xml(text: str) -> str:
    return html.escape(printable(text))
