"""The viewer and its data in one file that works offline."""

import base64
import hashlib
from functools import cache
from html import escape

from fleetprof.common.text import printable
from fleetprof.formats import viewer
from fleetprof.formats.report import Report
from fleetprof.viewer import assets

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · fleetprof</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript. The svg and text formats don't.</noscript>
<main id="viewer"></main>
<script id="profile" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def render(report: Report) -> bytes:
    return page(report.title, viewer.render(report))


def page(title: str, viewer_json: bytes) -> bytes:
    return _PAGE.format(
        policy=content_security_policy(),
        title=escape(printable(title)),
        style=_style(),
        # With no `<` in the data, no name can end its element or open a comment.
        data=viewer_json.decode().replace("<", "\\u003c"),
        script=_script(),
    ).encode()


@cache
def content_security_policy() -> str:
    """Allows the page's own script and style and nothing else. It is the same for every profile."""
    return (
        f"default-src 'none'; script-src {_hash(_script())}; style-src {_hash(_style())}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _script() -> str:
    return assets.linked_script("page.js")


def _style() -> str:
    return assets.stylesheet() + assets.read("styles/page.css")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
