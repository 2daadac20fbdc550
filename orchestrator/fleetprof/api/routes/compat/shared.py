"""What the routes that speak other tools' protocols share. They queue captures like any other route."""

from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.responses import Response

from fleetprof.api.http.problems import classify, headers_of, invalid, status_of
from fleetprof.api.routes.context import Asking
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable
from fleetprof.model.base import Name, Pid
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import ProfileRequest
from fleetprof.store.stored_record import Stored


class TargetQuery(BaseModel):
    """Unknown parameters are ignored, as they are by the servers that these routes stand in for."""

    model_config = ConfigDict(allow_inf_nan=False)

    pid: Pid
    node_id: Name | None = None
    ip: Name | None = None


class AdaptedRoute(APIRoute):
    """Answers every failure, a wrong token or parameter too, the way that its protocol's clients expect."""

    headers: ClassVar[dict[str, str]] = {}

    def failure(self, message: str, status: int) -> Response:
        raise NotImplementedError

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def adapted(request: Request) -> Response:
            try:
                response = await handle(request)
            except Exception as raised:
                error = classify(raised)
                status = status_of(error, default=502)
                response = self.failure(printable(f"{error.detail} {error.remedy}".rstrip()), status)
                response.headers.update({**headers_of(error), **self.headers, "X-Error-Code": error.code})
            if profiling_id := request.scope.get("profiling_id"):
                response.headers["X-Profiling-Id"] = profiling_id
            return response

        return adapted


def is_on(flag: str) -> bool:
    return flag.lower() in ("1", "true")


async def launch(asking: Asking, target: TargetQuery, route: str, **options: Any) -> Stored:
    try:
        request = ProfileRequest(
            pid=target.pid, node_id=target.node_id, ip=target.ip, tags={"route": route}, **options
        )
    except ValidationError as error:
        raise invalid(error.errors()) from error
    try:
        record = await asking.services.submitter.profile(asking.caller, request)
    except FleetprofError as error:
        if error.code != ErrorCode.UNKNOWN_NODE or not (target.node_id or target.ip):
            raise
        # Ray's own words, which scripts look for.
        detail = f"no agent address found for node {target.node_id or f'IP {target.ip}'}"
        raise FleetprofError(error.code, detail) from error
    asking.request.scope["profiling_id"] = record.id
    return record


async def capture(asking: Asking, target: TargetQuery, route: str, **options: Any) -> Stored:
    """Waits for the result. If the client goes away, the capture still ends up in the history."""
    id = (await launch(asking, target, route, **options)).id
    record = asking.checked(await asking.services.waiters.until_final(id, float("inf"), patient=True), id)
    if not record.is_final:
        detail = "The API is shutting down, but the capture goes on."
        raise FleetprofError(ErrorCode.STORE_UNAVAILABLE, detail, f"Collect it with `fleetprof get {id}`.")
    if error := record.outcome.error:
        raise FleetprofError(error.code, error.detail, error.remedy)
    return record
