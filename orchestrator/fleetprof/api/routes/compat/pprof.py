"""`/debug/pprof/profile`, for `go tool pprof`."""

import base64
from contextlib import suppress
from typing import Annotated, ClassVar

from fastapi import APIRouter, Query, Request
from starlette.responses import PlainTextResponse, Response

from fleetprof.api.routes.compat.shared import AdaptedRoute, TargetQuery, capture
from fleetprof.api.routes.context import Profiler
from fleetprof.api.routes.downloads import ANY_FORMAT, download


class _PprofRoute(AdaptedRoute):
    # Without this header pprof shows only the status.
    headers: ClassVar[dict[str, str]] = {"X-Go-Pprof": "1"}

    def failure(self, message: str, status: int) -> Response:
        return PlainTextResponse(message + "\n", status)

    def adapt_request(self, request: Request) -> Request:
        # pprof sends the URL's password without a challenge. Never send a Basic challenge: a browser would
        # remember the token and attach it to requests from other sites.
        request.scope["headers"] = [
            (name, _as_bearer(value) if name == b"authorization" else value)
            for name, value in request.scope["headers"]
        ]
        return Request(request.scope, request.receive)


def _as_bearer(authorization: bytes) -> bytes:
    scheme, _, encoded = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b"Bearer " + base64.b64decode(encoded).partition(b":")[2]
    return authorization


router = APIRouter(
    tags=["pprof"], route_class=_PprofRoute, default_response_class=Response, responses=ANY_FORMAT
)


class PprofQuery(TargetQuery):
    # Go's own servers take 30 s. pprof waits 65 s for a URL without `seconds`.
    seconds: float = 30


@router.get("/debug/pprof/profile")
async def pprof_profile(ctx: Profiler, query: Annotated[PprofQuery, Query()]) -> Response:
    """A CPU profile. The token may also be sent as a Basic password."""
    record = await capture(ctx, query, "pprof", duration=query.seconds)
    return download(await ctx.services.renderer.render(record, "pprof"))
