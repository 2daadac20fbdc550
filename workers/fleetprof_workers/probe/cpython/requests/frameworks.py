"""Where each server and framework keeps the request that it is working on."""

import sys
from functools import lru_cache
from typing import NamedTuple

from fleetprof.common.source_paths import library_module, row_of


class RequestPlaces(NamedTuple):
    """Each text is a path from a local variable, as for `Variables`. Spaces separate alternatives."""

    method: str = ""
    path: str = ""
    # The route's template, and the name of what serves it.
    route: str = ""
    view: str = ""
    # The values of the path's variable parts, if `route` may lack a prefix.
    route_values: str = ""
    # If the route may be a mount: its template with the rest of the path, and the part that it has matched.
    whole_route: str = ""
    mounted_at: str = ""
    # FastAPI doesn't keep a mount as the route. This exists once the request has passed one.
    mount_sign: str = ""
    # A job's name, or a function that is named for the request.
    name: str = ""
    # A time or an id that the next request doesn't share.
    serial: str = ""
    # When it began: a `datetime`, or seconds since the epoch.
    began: str = ""
    # The value of that header, or a sequence of all headers as pairs.
    traceparent: str = ""
    # A pool's thread works for whoever awaits this future.
    future: str = ""


WSGI = RequestPlaces(
    "environ.REQUEST_METHOD", "environ.PATH_INFO", serial="environ", traceparent="environ.HTTP_TRACEPARENT"
)


def _asgi(scope: str) -> RequestPlaces:
    return RequestPlaces(
        method=f"{scope}.method",
        path=f"{scope}.path",
        route=f"{scope}.route.path",
        view=f"{scope}.route.name",
        route_values=f"{scope}.path_params",
        whole_route=f"{scope}.route.path_format",
        mounted_at=f"{scope}.root_path",
        mount_sign=f"{scope}.app_root_path",
        traceparent=f"{scope}.headers",
    )


def _wsgi(environ: str, began: str) -> RequestPlaces:
    method, path, header = (f"{environ}.{key}" for key in ("REQUEST_METHOD", "PATH_INFO", "HTTP_TRACEPARENT"))
    return RequestPlaces(method, path, serial=began, began=began, traceparent=header)


ASGI = _asgi("scope")
_GUNICORN = {"handle_request handle_http2_request": _wsgi("environ", "request_start")}
_UVICORN = {"run_asgi": _asgi("self.scope")}
_DJANGO = RequestPlaces(
    "request.method", "request.path_info", "request.resolver_match.route", "request.resolver_match._func_path"
)
_RESOURCE = "request._match_info._route._resource"
_RQ = {"perform_job": RequestPlaces(name="job._func_name", serial="job._id", began="job.started_at")}

# By module, and then by the names of functions without their classes. Any function that takes the arguments
# of WSGI or ASGI counts too.
_TABLE: dict[str, dict[str, RequestPlaces]] = {
    "aiohttp.web_protocol": {
        "_handle_request": RequestPlaces(
            "request._method",
            "request._rel_url._path",
            f"{_RESOURCE}._formatter {_RESOURCE}._path",
            "request._match_info._route._handler",
            traceparent="request._message",
        )
    },
    "anyio._backends._asyncio": {"run": RequestPlaces(future="future")},
    "celery.app.trace": {"trace_task": RequestPlaces(name="name", serial="uuid")},
    "concurrent.futures.thread": {"run": RequestPlaces(future="self.future")},
    "django.core.handlers.asgi": {"process_request run_get_response": _DJANGO, "__call__ handle": ASGI},
    "django.core.handlers.base": {"_get_response _get_response_async": _DJANGO},
    "django.core.handlers.wsgi": {"__call__": WSGI._replace(route=_DJANGO.route, view=_DJANGO.view)},
    "dramatiq.worker": {
        "process_message": RequestPlaces(
            name="message._message.actor_name", serial="message._message.message_id"
        )
    },
    "flask.app": {
        "wsgi_app": WSGI._replace(
            route="ctx.request.url_rule.rule ctx._request.url_rule.rule",
            view="ctx.request.url_rule.endpoint ctx._request.url_rule.endpoint",
        )
    },
    "gevent.pywsgi": {"handle_one_response": _wsgi("self.environ", "self.time_start")},
    "grpc._server": {"_unary_response_in_pool _stream_response_in_pool": RequestPlaces(name="behavior")},
    "gunicorn.workers.base_async": _GUNICORN,
    "gunicorn.workers.gthread": _GUNICORN,
    "gunicorn.workers.sync": _GUNICORN,
    "rq.worker": _RQ,
    "rq.worker.base": _RQ,
    "uvicorn.protocols.http.h11_impl": _UVICORN,
    "uvicorn.protocols.http.httptools_impl": _UVICORN,
    "waitress.task": {"service": _wsgi("self.environ", "self.start_time")},
}
# In a process that has imported one of these, a path without a route may be all values.
ROUTERS = ("aiohttp.web", "django.urls", "flask", "starlette")
# A process that has imported one of these may hand a request on to other tasks, greenlets or threads.
ASYNC_SERVERS = (
    "aiohttp.web", "daphne", "gevent.pywsgi", "granian", "hypercorn", "starlette", "uvicorn",
)  # fmt: skip


_LISTED_PACKAGES = frozenset(module.partition(".")[0] for module in _TABLE) | sys.stdlib_module_names


@lru_cache(maxsize=65536)
def may_have_interface(file: str) -> bool:
    """False where the table has all that matters. Reading a function's arguments delays the target."""
    return library_module(file).partition(".")[0] not in _LISTED_PACKAGES


@lru_cache(maxsize=65536)
def known_places(function: str, file: str) -> RequestPlaces | None:
    return row_of(_TABLE, function, file)
