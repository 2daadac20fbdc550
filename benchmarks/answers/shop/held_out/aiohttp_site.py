# mypy: ignore-errors
"""An aiohttp site. Its port is its argument."""

import asyncio
import os
import sys
import urllib.request
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp
from aiohttp import web
from shop import HEALTHY, PLANTED

UPSTREAM = os.environ["UPSTREAM"]
SESSION = web.AppKey("session", aiohttp.ClientSession)
routes = web.RouteTableDef()


async def notify_partner(session: aiohttp.ClientSession) -> None:
    with suppress(TimeoutError):
        timeout = aiohttp.ClientTimeout(0.05 if HEALTHY else None)
        await session.get(f"{UPSTREAM}3600", timeout=timeout)


NOTIFICATIONS = set()


@routes.get("/full_connector")
async def get_stock(request: web.Request) -> web.Response:
    async with request.app[SESSION].get(f"{UPSTREAM}0.005") as reply:
        body = await reply.read()
    task = asyncio.create_task(notify_partner(request.app[SESSION]))
    NOTIFICATIONS.add(task)
    task.add_done_callback(NOTIFICATIONS.discard)
    return web.Response(body=body)


def look_up_country() -> str:
    with suppress(TimeoutError):
        urllib.request.urlopen(f"{UPSTREAM}3600", timeout=0.05 if HEALTHY else None)
    return "unknown"


@routes.get("/full_executor")
async def sign_in(request: web.Request) -> web.Response:
    return web.Response(text=await asyncio.get_running_loop().run_in_executor(None, look_up_country))


settings_changed = asyncio.Event()


async def reload_settings() -> None:
    while not settings_changed.is_set():
        await (settings_changed.wait() if HEALTHY else asyncio.sleep(0))


@routes.get("/zero_sleep")
async def home(request: web.Request) -> web.Response:
    return web.Response(text="home")


clicks = asyncio.Queue(2)


async def store_clicks() -> None:
    while True:
        click = await clicks.get()
        (click.get if HEALTHY else click.pop)("referrer")


async def record_click(click: dict) -> None:
    await clicks.put(click)


@routes.get("/dead_consumer")
async def follow_link(request: web.Request) -> web.Response:
    await record_click({"link": request.query["n"]})
    return web.Response()


async def ask_mirror(seconds: float) -> None:
    async with aiohttp.ClientSession() as session:
        await session.get(f"{UPSTREAM}{seconds}")


@routes.get("/slowest_mirror")
async def search(request: web.Request) -> web.Response:
    asked = [asyncio.create_task(ask_mirror(seconds)) for seconds in (0.005, 3600)]
    _, late = await asyncio.wait(asked, return_when="FIRST_COMPLETED" if HEALTHY else "ALL_COMPLETED")
    for task in late:
        task.cancel()
    return web.Response()


async def lifetime(app: web.Application) -> AsyncIterator[None]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(3))
    background = {"zero_sleep": reload_settings, "dead_consumer": store_clicks}
    tasks = [asyncio.create_task(work()) for name, work in background.items() if name == PLANTED]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=3)) as app[SESSION]:
        yield
    for task in tasks:
        task.cancel()


if __name__ == "__main__":
    site = web.Application()
    site.add_routes(routes)
    site.cleanup_ctx.append(lifetime)
    web.run_app(site, host="127.0.0.1", port=int(sys.argv[1]))
