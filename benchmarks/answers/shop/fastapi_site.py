# mypy: ignore-errors
"""A FastAPI site, for uvicorn."""

import asyncio
import hashlib
import os
import urllib.request
from collections.abc import Callable
from functools import lru_cache

from fastapi import FastAPI, Request, Response
from shop import HEALTHY

app = FastAPI()


@app.middleware("http")
async def add_version(request: Request, call_next: Callable) -> Response:
    response = await call_next(request)
    response.headers["X-Version"] = "1"
    return response


def derive_key(token: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", token.encode(), b"salt", 300_000)


cached_key = lru_cache(derive_key)


@app.get("/key_per_request")
async def key_per_request() -> dict:
    return {"key": (cached_key if HEALTHY else derive_key)("token").hex()}


PAGES: dict[int, bytes] = {}


def cache_page(number: int) -> bytes:
    key = number % 2 if HEALTHY else number
    PAGES[key] = b"<p>page</p>" * 20_000
    return PAGES[key]


@app.get("/unbounded_cache")
async def unbounded_cache(n: int) -> dict:
    return {"bytes": len(cache_page(n))}


def lookup_stock() -> bytes:
    with urllib.request.urlopen(os.environ["UPSTREAM"]) as reply:
        return reply.read()


@app.get("/blocking_call")
async def blocking_call() -> dict:
    return {"stock": len(await asyncio.to_thread(lookup_stock) if HEALTHY else lookup_stock())}


gateway_slots = asyncio.Semaphore(2)


async def charge_card(is_declined: bool) -> bool:
    await gateway_slots.acquire()
    await asyncio.sleep(0.01)
    if is_declined and not HEALTHY:
        return False
    gateway_slots.release()
    return not is_declined


@app.get("/lost_permit")
async def lost_permit(n: int) -> dict:
    return {"paid": await charge_card(n % 3 != 0)}
