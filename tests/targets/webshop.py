"""A WSGI app and a Celery app that both spend their time in `rank_products`."""

import os


def rank_products(steps):
    for _ in range(steps):
        pass


def wsgi(environ, start_response):
    rank_products(1_000_000)
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]


if folder := os.environ.get("BROKER_FOLDER"):
    from celery import Celery
    from celery.signals import worker_ready

    celery = Celery("webshop", broker="filesystem://")
    celery.conf.worker_prefetch_multiplier = 1
    celery.conf.broker_transport_options = {
        **dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), folder),
        "polling_interval": 0.05,
    }

    @celery.task
    def reindex(marker):
        open(marker, "w").close()
        rank_products(10**12)

    @worker_ready.connect
    def give_each_child_a_task(**_):
        for number in range(2):
            reindex.delay(os.path.join(os.environ["MARKER_FOLDER"], str(number)))
