"""The application: its routes, its middleware and its background tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from fleetprof._version import __version__
from fleetprof.api.control_loop import run_background_tasks
from fleetprof.api.http.middleware import OPENAPI_PATH, PREFIX, AuthAndBodyMiddleware
from fleetprof.api.http.problems import MEDIA_TYPE, ProblemReply, problem_response
from fleetprof.api.routes import diff, health, named, nodes, records, service, sessions, submit, tokens
from fleetprof.api.routes.compat import pprof, ray, ray_legacy
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.web import routes as pages

_PROBLEM = {"description": "A problem", "content": {MEDIA_TYPE: {"schema": ProblemReply.model_json_schema()}}}


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(run_background_tasks(services))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task], timeout=2)
            await services.close()

    app = FastAPI(
        title="fleetprof",
        summary="On-demand profiling for fleets of Python processes.",
        version=__version__,
        openapi_url=OPENAPI_PATH,
        # FastAPI's documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.services = services
    # Routes are tried in order, so the most used come first.
    app.include_router(service.probes)
    others = [group.router for group in (diff, nodes, tokens, service, health, sessions)]
    others += [named.rules, named.hooks, named.recorders, named.destinations]
    for router in (submit.router, records.profiles, records.batches, *others):
        app.include_router(router, prefix=PREFIX, responses={"4XX": _PROBLEM, "5XX": _PROBLEM})
    for router in (health.unprefixed, ray.router, ray_legacy.router, pprof.router, pages.router):
        app.include_router(router)
    for kind in (FleetprofError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_with_problem)
    app.add_middleware(AuthAndBodyMiddleware, services=services)
    return app


async def _answer_with_problem(request: Request, error: Exception) -> Response:
    return problem_response(error)
