"""`/debug/pprof/profile`, for `go tool pprof`."""

import base64
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Query, Request
from starlette.responses import PlainTextResponse, Response

from fleetprof.api.results.renderer import View
from fleetprof.api.routes.compat.shared import AdaptedRoute, TargetQuery, capture
from fleetprof.api.routes.context import Profiler
from fleetprof.api.routes.downloads import ANY_FORMAT, download


class _PprofRoute(AdaptedRoute):
    # Without this header pprof shows only the status.
    headers: ClassVar[dict[str, str]] = {"X-Go-Pprof": "1"}

    def failure(self, message: str, status: int) -> Response:
        return PlainTextResponse(message + "\n", status)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_basic_password(request: Request) -> Response:
            # pprof sends the URL's password unprompted. No Basic challenge is ever sent, or a browser would
            # remember the token and attach it to other sites' requests.
            request.scope["headers"] = [
                (name, _as_bearer(value) if name == b"authorization" else value)
                for name, value in request.scope["headers"]
            ]
            return await handle(Request(request.scope, request.receive))

        return with_basic_password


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
async def pprof_profile(asking: Profiler, query: Annotated[PprofQuery, Query()]) -> Response:
    """A CPU profile. The token may also be sent as a Basic password."""
    record = await capture(asking, query, "pprof", duration=query.seconds)
    return download(await asking.services.results.render(record, "pprof", View()))
