"""A WSGI app, an ASGI app and a Celery app, for the real servers to run."""

import os


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [b"ok"]


async def asgi(scope, receive, send):
    raise NotImplementedError


if folder := os.environ.get("BROKER_FOLDER"):
    from celery import Celery

    celery = Celery("services", broker="filesystem://")
    celery.conf.broker_transport_options = dict.fromkeys(
        ("data_folder_in", "data_folder_out", "control_folder"), folder
    )
