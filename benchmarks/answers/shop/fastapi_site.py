# mypy: ignore-errors
"""A FastAPI site, for uvicorn."""

import hashlib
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
