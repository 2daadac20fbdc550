"""The routes of the pages. They need no token, because the document and its files hold no data."""

from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response

from fleetprof.web.files import File, document, static_files

# static/main.js has the same list.
PAGES = ("/", "/history", "/diff", "/rules", "/recorders", "/health", "/profiles/{id}", "/batches/{id}")

_HEADERS = {
    # Trusted Types with no policy: the browser refuses to parse any string as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'self'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    # Revalidated on each load, so that an upgrade never leaves a browser with a mix of versions.
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}

router = APIRouter(include_in_schema=False)


async def page(request: Request) -> Response:
    return _serve(request, document(request.scope["route"].path.count("/") - 1))


for _path in PAGES:
    router.add_api_route(_path, page, methods=["GET", "HEAD"])


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
async def static(request: Request, name: str) -> Response:
    if name not in static_files():
        raise HTTPException(404)
    return _serve(request, static_files()[name])


def _serve(request: Request, file: File) -> Response:
    headers = {**_HEADERS, "ETag": file.etag}
    if file.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(file.gzipped, 200, {**headers, "Content-Encoding": "gzip"}, file.media_type)
    return Response(file.plain, 200, headers, file.media_type)
