"""Libraries' pools of size one, each with a holder and two waiters. With `healthy`, they are large.

The argument is a folder for a database. Its servers are a socket of its own that never answers.
"""

import asyncio
import socket
import sys
import threading
import time

import aiohttp
import anyio.to_thread
import httpx
import redis
import redis.asyncio
import urllib3
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

SIZE = 10 if "healthy" in sys.argv else 1
server = socket.create_server(("127.0.0.1", 0))
HOST, PORT = server.getsockname()
URL = f"http://{HOST}:{PORT}/"
LIMITS = {"pool_size": SIZE, "max_overflow": 0, "pool_timeout": 600}
engine = create_engine(f"sqlite:///{sys.argv[1]}/db", **LIMITS)
async_engine = create_async_engine(f"sqlite+aiosqlite:///{sys.argv[1]}/db", **LIMITS)
http = urllib3.HTTPConnectionPool(HOST, PORT, maxsize=SIZE, block=True)
REDIS = {"host": HOST, "port": PORT, "max_connections": SIZE, "timeout": 600, "socket_timeout": 600}
cache = redis.Redis(connection_pool=redis.BlockingConnectionPool(**REDIS))
async_cache = redis.asyncio.Redis(connection_pool=redis.asyncio.BlockingConnectionPool(**REDIS))
HTTPX = {"limits": httpx.Limits(max_connections=SIZE), "timeout": 600, "trust_env": False, "verify": False}
client, async_client = httpx.Client(**HTTPX), httpx.AsyncClient(**HTTPX)


def gave_back():
    with engine.connect() as connection, Session(connection) as session:
        session.execute(text("select 1"))
    time.sleep(600)


def query():
    with Session(engine) as session:
        session.execute(text("select 1"))
        time.sleep(600)


def get_urllib3():
    http.request("GET", "/")


def get_redis():
    cache.get("key")


def get_httpx():
    client.get(URL)


async def async_query():
    async with AsyncSession(async_engine) as session:
        await session.execute(text("select 1"))
        await asyncio.sleep(600)


async def async_redis():
    await async_cache.get("key")


async def async_httpx():
    await async_client.get(URL)


async def offload():
    await anyio.to_thread.run_sync(time.sleep, 600)


async def main():
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=SIZE))

    async def async_aiohttp():
        await session.get(URL)

    anyio.to_thread.current_default_thread_limiter().total_tokens = SIZE
    threading.Thread(target=gave_back, name="gave_back", daemon=True).start()
    tasks = []
    for _ in range(3):
        await asyncio.sleep(0.1)
        for function in (query, get_urllib3, get_redis, get_httpx):
            threading.Thread(target=function, name=function.__name__, daemon=True).start()
        tasks += [
            asyncio.create_task(f()) for f in (async_query, async_redis, async_httpx, async_aiohttp, offload)
        ]
    await asyncio.sleep(0.1)
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
