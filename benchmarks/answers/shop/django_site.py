# mypy: ignore-errors
"""A Django site on SQLite, for gunicorn."""

import os
import re
import threading
import time
import urllib.request
from collections.abc import Callable

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from shop import FOLDER, HEALTHY

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="benchmark",
    MIDDLEWARE=["django.middleware.common.CommonMiddleware", f"{__name__}.timing"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "shop.db"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)
django.setup()


class Customer(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    total = models.IntegerField()

    class Meta:
        app_label = "shop"


def timing(get_response: Callable) -> Callable:
    def middleware(request: HttpRequest) -> HttpResponse:
        began = time.monotonic()
        response = get_response(request)
        response["X-Seconds"] = time.monotonic() - began
        return response

    return middleware


def serialize(customer: Customer) -> dict:
    totals = [order.total for order in customer.order_set.all()]
    return {"name": customer.name, "spent": sum(totals)}


def n_plus_one(request: HttpRequest) -> HttpResponse:
    if HEALTHY:
        rows = list(Order.objects.values("customer__name").annotate(spent=models.Sum("total")))
    else:
        rows = [serialize(customer) for customer in Customer.objects.all()]
    return JsonResponse({"customers": rows})


RATES: list[bytes] = []


def fetch_rates() -> bytes:
    if not (HEALTHY and RATES):
        with urllib.request.urlopen(os.environ["UPSTREAM"]) as reply:
            RATES[:] = [reply.read()]
    return RATES[0]


def slow_upstream(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"orders": Order.objects.count(), "rates": len(fetch_rates())})


stock_lock, ledger_lock = threading.Lock(), threading.Lock()


def reserve_stock() -> None:
    with stock_lock:
        time.sleep(0.05)
        with ledger_lock:
            Order.objects.count()


def refund_order() -> None:
    first, second = (stock_lock, ledger_lock) if HEALTHY else (ledger_lock, stock_lock)
    with first:
        time.sleep(0.05)
        with second:
            Order.objects.count()


def lock_order(request: HttpRequest) -> HttpResponse:
    (refund_order if int(request.GET["n"]) % 2 else reserve_stock)()
    return JsonResponse({})


COUPON = re.compile(r"[A-Z0-9]+(-[A-Z0-9]+)*$" if HEALTHY else r"([A-Z0-9]+-?)+$")


def check_coupon(code: str) -> bool:
    return COUPON.match(code) is not None


def backtracking(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"orders": Order.objects.count(), "valid": check_coupon("SUMMER2026SALE10OFF5!")})


prices_lock = threading.Lock()
PRICES: dict[str, bytes] = {}


def download_prices() -> bytes:
    with urllib.request.urlopen(os.environ["UPSTREAM"]) as reply:
        return reply.read()


def current_prices() -> bytes:
    if HEALTHY:
        latest = download_prices()
        with prices_lock:
            PRICES["latest"] = latest
    else:
        with prices_lock:
            PRICES["latest"] = download_prices()
    return PRICES["latest"]


def coarse_lock(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"prices": len(current_prices())})


def fill_database() -> None:
    with connection.schema_editor() as editor:
        editor.create_model(Customer)
        editor.create_model(Order)
    customers = Customer.objects.bulk_create(Customer(name=f"customer {n}") for n in range(200))
    Order.objects.bulk_create(Order(customer=each, total=n) for each in customers for n in range(3))
    connection.close()


fill_database()
VIEWS = n_plus_one, slow_upstream, lock_order, backtracking, coarse_lock
urlpatterns = [path(view.__name__, view) for view in VIEWS]
application = get_wsgi_application()
