"""Rendered results as HTTP replies."""

from typing import Any

from starlette.responses import Response

from fleetprof.api.results.renderer import Rendered

# A result contains text from its target, and memray's pages are made on a node. The sandbox gives each result
# its own origin, so that its scripts can't reach the user's session. The other directives block the network.
_CONTENT_SECURITY_POLICY = (
    "sandbox allow-scripts allow-downloads; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'unsafe-inline'; img-src data: blob:; font-src data:"
)
ANY_FORMAT: dict[int | str, dict[str, Any]] = {
    200: {"description": "In the format asked for", "content": {"*/*": {}}}
}


def download(rendered: Rendered, media_type: str | None = None) -> Response:
    headers = {
        # Set by hand, since Starlette would add a charset to a text type.
        "Content-Type": media_type or rendered.media_type,
        "Content-Disposition": f'inline; filename="{rendered.file_name}"',
        "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    }
    return Response(rendered.body, headers=headers)
