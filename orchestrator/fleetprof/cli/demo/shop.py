"""A small web shop with planted faults: a slow function, a leak, a spike, and two calls that can hang."""

import asyncio
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

ORDERS = [
    {"id": number, "customer": f"customer-{number % 900}", "total": number % 97} for number in range(1500)
]
RECEIPTS: list[bytes] = []
SUPPLIER_SLOTS = asyncio.Semaphore(2)


def dedupe_customers(orders: list[dict[str, Any]]) -> list[str]:
    seen: list[str] = []
    for order in orders:
        # A set would make this instant.
        if order["customer"] not in seen:
            seen.append(order["customer"])
    return seen


def list_customers() -> dict[str, Any]:
    customers = dedupe_customers(ORDERS)
    return {"customers": len(customers), "orders": len(json.dumps(ORDERS))}


def render_receipt() -> bytes:
    # Nothing ever takes a receipt out of the list.
    RECEIPTS.append(b"receipt " * 12_500)
    return RECEIPTS[-1]


def rebuild_search_index() -> None:
    # It runs now and then, inside a request. A recorder on a crowded machine takes 3 samples a second.
    ends_at = time.thread_time() + 2.0
    while time.thread_time() < ends_at:
        sorted(map(str, ORDERS))


def ask_payment_gateway() -> bytes:
    with socket.create_connection(("127.0.0.1", int(os.environ["UPSTREAM_PORT"]))) as gateway:
        # There is no timeout.
        return gateway.recv(100)


async def ask_supplier() -> bytes:
    reader, _ = await asyncio.open_connection("127.0.0.1", int(os.environ["UPSTREAM_PORT"]))
    # There is no timeout, so the slot is never given back.
    return await reader.read(100)


async def fetch_price() -> bytes:
    async with SUPPLIER_SLOTS:
        return await ask_supplier()


async def app(
    scope: dict[str, Any], receive: object, send: Callable[[dict[str, Any]], Awaitable[None]]
) -> None:
    if scope["path"] == "/customers":
        list_customers()
    elif scope["path"].startswith("/orders/"):
        json.dumps(ORDERS[:500])
    elif scope["path"] == "/checkout":
        render_receipt()
    elif scope["path"] == "/search":
        rebuild_search_index()
    elif scope["path"] == "/prices":
        await asyncio.gather(*(fetch_price() for _ in range(40)))
    elif scope["path"] == "/refund":
        ask_payment_gateway()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": str(os.getpid()).encode()})
