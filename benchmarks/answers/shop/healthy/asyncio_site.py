# mypy: ignore-errors
"""A FastAPI site, for uvicorn."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse
from shop import ready
from shop.healthy import cheapest, encode, etag

events = asyncio.Queue(1000)
stock_lock, ledger_lock, supplier_slots = asyncio.Lock(), asyncio.Lock(), asyncio.Semaphore(5)


async def write_events() -> None:
    while True:
        await events.get()
        await asyncio.sleep(0.001)


async def refresh_prices() -> None:
    while True:
        await asyncio.sleep(2)
        await ask_supplier(0.01)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with aiohttp.ClientSession() as app.state.session, asyncio.TaskGroup() as background:
        background.create_task(write_events())
        background.create_task(refresh_prices())
        ready(os.getpid())
        yield


app = FastAPI(lifespan=lifespan)


async def ask_supplier(seconds: float) -> bytes:
    async with app.state.session.get(f"{os.environ['UPSTREAM']}{seconds}") as reply:
        return await reply.read()


async def fetch_price() -> None:
    async with supplier_slots:
        await asyncio.sleep(0.004)


async def price_basket() -> None:
    await asyncio.gather(*(fetch_price() for _ in range(25)))


async def move_stock(seconds: float) -> None:
    async with stock_lock:
        await asyncio.sleep(seconds)
        async with ledger_lock:
            await asyncio.sleep(seconds)


async def book_payment(seconds: float) -> None:
    async with ledger_lock:
        await asyncio.sleep(seconds)


async def reserve() -> None:
    """Without a sleep, the locks change hands while the tasks are being read."""
    steps = (move_stock, book_payment) * 3
    for seconds in (0.001, 0, 0, 0):
        await asyncio.gather(*(step(seconds) for step in steps))


async def compare() -> None:
    for offer in asyncio.as_completed([ask_supplier(0.01), ask_supplier(0.1)]):
        await offer


async def print_label() -> None:
    await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.01), 5)


def page() -> Response:
    body = encode(cheapest(20))
    return Response(body, headers={"ETag": etag(body)})


@app.get("/legacy")
def legacy() -> Response:
    """FastAPI runs it in one of anyio's threads."""
    time.sleep(0.02)
    return page()


STEPS = price_basket, reserve, compare, reserve, print_label, reserve, None


@app.get("/asyncio")
async def serve(n: int) -> Response:
    step = STEPS[n % len(STEPS)]
    if step is None:
        return RedirectResponse("/legacy")
    await step()
    await events.put(n)
    return page()
