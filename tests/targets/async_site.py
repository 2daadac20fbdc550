"""One site on FastAPI and on aiohttp, with a route for each fault: `async_site.py SERVER FD UPSTREAM_PORT`.

The upstream server never answers.
"""

import asyncio
import socket
import sys
import time

server, listener, upstream = sys.argv[1], socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3])
few_at_once, first, second = asyncio.Semaphore(2), asyncio.Lock(), asyncio.Lock()


async def healthy():
    sum(range(20_000))
    async with few_at_once:
        pass
    await asyncio.sleep(0.001)


async def ask_upstream():
    reader, writer = await asyncio.open_connection("127.0.0.1", upstream)
    await reader.read(1)
    writer.close()


async def fetch_price():
    async with few_at_once:
        await ask_upstream()


async def debit():
    async with first:
        await asyncio.sleep(0.2)
        async with second:
            pass


async def credit():
    async with second:
        await asyncio.sleep(0.2)
        async with first:
            pass


async def read_blocking():
    with socket.create_connection(("127.0.0.1", upstream)) as connection:
        connection.recv(1)


async def sleep_blocking():
    time.sleep(600)


async def nap_blocking():
    time.sleep(0.02)


async def crunch():
    until = time.thread_time() + 0.3
    while time.thread_time() < until:
        pass


ROUTES = [
    healthy,
    ask_upstream,
    fetch_price,
    debit,
    credit,
    read_blocking,
    sleep_blocking,
    nap_blocking,
    crunch,
]

if server == "aiohttp":
    from aiohttp import web

    def handler_for(function):
        async def handle(request):
            await function()
            return web.Response()

        return handle

    app = web.Application()
    app.add_routes([web.get(f"/{route.__name__}", handler_for(route)) for route in ROUTES])
    web.run_app(app, sock=listener, print=None)
else:
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()
    for route in ROUTES:
        app.get(f"/{route.__name__}")(route)
    uvicorn.run(app, fd=listener.fileno(), loop=server, log_level="warning", timeout_keep_alive=600)
