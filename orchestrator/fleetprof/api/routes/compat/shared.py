"""Helpers for the routes that imitate other tools. Their captures are queued like any other."""

from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.responses import Response

from fleetprof.api.http.problems import classify, headers_of, status_of
from fleetprof.api.routes.context import RequestContext
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable
from fleetprof.model.base import Name, Pid
from fleetprof.model.codes import ErrorCode
from fleetprof.model.mistakes import invalid
from fleetprof.model.requests import ProfileRequest
from fleetprof.store.stored_record import StoredRecord


class TargetQuery(BaseModel):
    """Unknown parameters are ignored, as they are by the servers that these routes imitate."""

    model_config = ConfigDict(allow_inf_nan=False)

    pid: Pid
    node_id: Name | None = None
    ip: Name | None = None


class AdaptedRoute(APIRoute):
    """Formats every failure, including a wrong token or parameter, as the protocol's clients expect."""

    headers: ClassVar[dict[str, str]] = {}

    def failure(self, message: str, status: int) -> Response:
        raise NotImplementedError

    def adapt_request(self, request: Request) -> Request:
        return request

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def adapted(request: Request) -> Response:
            try:
                response = await handle(self.adapt_request(request))
            except Exception as raised:
                error = classify(raised)
                status = status_of(error, default=502)
                response = self.failure(printable(f"{error.detail} {error.remedy}".rstrip()), status)
                response.headers.update({**headers_of(error), **self.headers, "X-Error-Code": error.code})
            if profiling_id := request.scope.get("profiling_id"):
                response.headers["X-Profiling-Id"] = profiling_id
            return response

        return adapted


async def launch(ctx: RequestContext, target: TargetQuery, route: str, **options: Any) -> StoredRecord:
    try:
        request = ProfileRequest(
            pid=target.pid, node_id=target.node_id, ip=target.ip, tags={"route": route}, **options
        )
    except ValidationError as error:
        raise invalid(error.errors()) from error
    try:
        record = await ctx.services.submitter.profile(ctx.caller, request)
    except FleetprofError as error:
        if error.code != ErrorCode.UNKNOWN_NODE or not (target.node_id or target.ip):
            raise
        # Ray's exact wording, which scripts match on.
        detail = f"no agent address found for node {target.node_id or f'IP {target.ip}'}"
        raise FleetprofError(error.code, detail) from error
    ctx.request.scope["profiling_id"] = record.id
    return record


async def capture(ctx: RequestContext, target: TargetQuery, route: str, **options: Any) -> StoredRecord:
    """Waits for the result. If the client goes away, the capture still ends up in the history."""
    id = (await launch(ctx, target, route, **options)).id
    record = ctx.checked(await ctx.services.long_polls.until_final(id, float("inf"), retry=True), id)
    if not record.is_final:
        detail = "The API is shutting down, but the capture continues."
        raise FleetprofError(ErrorCode.STORE_UNAVAILABLE, detail, f"Collect it with `fleetprof get {id}`.")
    if error := record.outcome.error:
        raise FleetprofError(error.code, error.detail, error.remedy)
    return record
