"""Real frameworks with three routes or jobs. Each calls functions that no other calls, and times itself.

A function's name starts with its route's, so a stack shows which request it must have. The times go to the
file in ROUTE_TIMES.
"""

import asyncio
import os
import sys
import time
from contextlib import contextmanager

WEIGHTS = {"orders": 6, "users": 3, "ping": 1}
_TIMES = os.open(os.environ["ROUTE_TIMES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_UNIT = 0.01


@contextmanager
def timed(route):
    began = time.monotonic()
    yield
    os.write(_TIMES, f"{route} {began} {time.monotonic()}\n".encode())


def work(route, value):
    """It computes for a part of the time, and sleeps for the rest."""
    ends_at = time.monotonic() + _UNIT * WEIGHTS[route] / 4
    while time.monotonic() < ends_at:
        pass
    time.sleep(3600 if "hang" in str(value) else _UNIT * WEIGHTS[route] * 3 / 4)


def orders_work(value=""):
    work("orders", value)


def users_work(value=""):
    work("users", value)


def ping_work(value=""):
    work("ping", value)
    if "audited" in str(value):
        audit()


def audit():
    time.sleep(0.4)


async def orders_child(value):
    for _ in range(3):
        sum(range(20_000))
        await asyncio.sleep(3600 if "hang" in value else 2 * _UNIT)


async def ping_child():
    sum(range(20_000))
    await asyncio.sleep(_UNIT)


def serve(route, value=""):
    with timed(route):
        function = globals()[f"{route}_work"]
        if "gevent.pywsgi" in sys.modules and route == "users":
            sys.modules["gevent"].spawn(function, value).join()
        else:
            function(value)


def plain(environ, start_response):
    _, route, *rest = environ["PATH_INFO"].split("/")
    serve(route, rest)
    start_response("200 OK", [("Content-Length", "0")])
    return []


def flask():
    import flask

    app = flask.Flask(__name__)

    @app.get("/orders/<order_id>")
    def order(order_id):
        return serve("orders", order_id) or ""

    app.get("/users/<string:name>", endpoint="user")(lambda name: serve("users", name) or "")
    app.get("/ping", endpoint="ping")(lambda: serve("ping") or "")
    return app


def django(interface="wsgi"):
    import importlib

    from django.conf import settings

    settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="x", ALLOWED_HOSTS=["*"])
    from django.http import HttpResponse
    from django.urls import path, re_path

    def order(request, order_id):
        return HttpResponse(serve("orders", order_id) or "")

    globals()["urlpatterns"] = [
        path("orders/<str:order_id>", order),
        re_path(r"^users/(?P<name>[^/]+)$", lambda request, name: HttpResponse(serve("users", name) or "")),
        path("ping", lambda request: HttpResponse(serve("ping") or "")),
    ]
    return getattr(importlib.import_module(f"django.core.{interface}"), f"get_{interface}_application")()


def rest_framework():
    """A view with no code of its own, which runs one query for each row."""
    from django import setup
    from django.conf import settings
    from django.core import management, wsgi

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    )
    setup()
    management.call_command("migrate", verbosity=0)
    from django.contrib.auth.models import Permission
    from django.http import HttpResponse
    from django.urls import path
    from rest_framework import routers, serializers, viewsets

    class Serializer(serializers.ModelSerializer):
        class Meta:
            model, fields, depth = Permission, "__all__", 1

    class Orders(viewsets.ReadOnlyModelViewSet):
        queryset, serializer_class = Permission.objects.all(), Serializer

    (router := routers.SimpleRouter()).register("orders", Orders)
    globals()["urlpatterns"] = [*router.urls, path("ping", lambda request: HttpResponse(serve("ping") or ""))]
    return wsgi.get_wsgi_application()


def django_asgi():
    return django("asgi")


def fastapi():
    import fastapi

    app, router = fastapi.FastAPI(), fastapi.APIRouter()

    @app.middleware("http")
    async def passes_on(request, call_next):
        with timed(request.url.path.split("/")[1]):
            return await call_next(request)

    @app.get("/orders/{order_id}")
    async def order(order_id: str):
        await asyncio.gather(orders_child(order_id), orders_child(order_id))

    @router.get("/{name}")
    def user(name: str):
        users_work(name)

    @app.get("/ping")
    async def ping():
        async with asyncio.TaskGroup() as group:
            group.create_task(ping_child())

    app.include_router(router, prefix="/users")
    return app


def starlette():
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Mount, Route

    async def order(request):
        with timed("orders"):
            await asyncio.gather(orders_child(""), orders_child(""))
        return Response()

    user = Route("/{name}", lambda request: Response(serve("users")))
    ping = Route("/ping", lambda request: Response(serve("ping")))
    return Starlette(routes=[Route("/orders/{order_id}", order), Mount("/users", routes=[user]), ping])


def mounts():
    import fastapi
    from starlette.routing import Mount, Router

    async def without_routes(scope, receive, send):
        await orders_child(scope["path"])

    async def document(name: str):
        await orders_child(name)

    app = fastapi.FastAPI()
    app.get("/ping")(lambda: serve("ping"))
    app.get("/docs/{name:path}", name="own")(document)
    app.mount("/static", without_routes)
    old, new = fastapi.APIRouter(), fastapi.APIRouter()
    old.get("/docs/{name:path}", name="old")(document)
    new.get("/docs/{name:path}", name="new")(document)
    app.mount("/old", old)
    app.include_router(new, prefix="/new")
    app.mount("/shops/{shop}", Router([Mount("/files", without_routes)]))
    app.mount("/", without_routes)
    return app


def aiohttp(descriptor):
    import socket

    from aiohttp import web

    async def order(request):
        with timed("orders"):
            await asyncio.create_task(orders_child(request.match_info["order_id"]))
        return web.Response()

    async def user(request):
        with timed("users"):
            await asyncio.to_thread(users_work, request.match_info["name"])
        return web.Response()

    async def ping(request):
        with timed("ping"):
            await asyncio.wait([asyncio.create_task(ping_child())])
        return web.Response()

    app = web.Application()
    app.add_routes(
        [web.get("/orders/{order_id}", order), web.get("/users/{name}", user), web.get("/ping", ping)]
    )
    web.run_app(app, sock=socket.socket(fileno=int(descriptor)), print=None)


def orders(value):
    serve("orders", value)


def users(value):
    serve("users", value)


def ping(value):
    serve("ping", value)


JOBS = (orders, users, ping)


def keep_sending(send):
    """From a thread of the worker's own process, so that no other process has to import the framework."""
    import threading

    def run():
        for _ in range(3000):
            for job in JOBS:
                send(job, "planted_value")
            time.sleep(9 * _UNIT)

    threading.Thread(target=run, daemon=True).start()


def celery(url):
    import celery

    app = celery.Celery(broker=url)
    tasks = {job: app.task(name=f"routed.{job.__name__}")(job) for job in JOBS}
    keep_sending(lambda job, value: tasks[job].delay(value))
    app.worker_main(["worker", "--pool=solo", "--without-mingle", "--without-gossip", "--loglevel=error"])


def rq(url):
    import redis
    import rq

    queue = rq.Queue(connection=redis.from_url(url))
    keep_sending(lambda job, value: queue.enqueue(f"routed.{job.__name__}", value))
    rq.SimpleWorker([queue], connection=queue.connection).work(logging_level="ERROR")


def dramatiq(url):
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    dramatiq.set_broker(broker := RedisBroker(url=url))
    actors = {job: dramatiq.actor(job, actor_name=f"routed.{job.__name__}") for job in JOBS}
    keep_sending(lambda job, value: actors[job].send(value))
    dramatiq.Worker(broker, worker_threads=2).start()
    time.sleep(3600)


def grpc(_):
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    class Shop:
        def orders(self, request, context):
            return orders(request) or b""

        def users(self, request, context):
            return users(request) or b""

        def ping(self, request, context):
            return ping(request) or b""

    handlers = {
        job.__name__: grpc.unary_unary_rpc_method_handler(getattr(Shop(), job.__name__)) for job in JOBS
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Shop", handlers)])
    channel = grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    keep_sending(lambda job, value: channel.unary_unary(f"/Shop/{job.__name__}")(value.encode()))
    server.wait_for_termination()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
