"""Tasks of SQLAlchemy's async layer: one holds the only connection, and six wait for it."""

import asyncio
import sys

from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import await_only


def migrate(connection):
    await_only(asyncio.sleep(600))


async def hold(engine, holding):
    async with engine.connect() as connection:
        holding.set()
        await connection.run_sync(migrate)


async def query(engine):
    async with engine.connect() as connection:
        await connection.execute(text("select 1"))


async def main():
    url = f"sqlite+aiosqlite:///{sys.argv[1]}"
    engine, holding = create_async_engine(url, pool_size=1, max_overflow=0, pool_timeout=600), asyncio.Event()
    tasks = [asyncio.create_task(hold(engine, holding))]
    await holding.wait()
    tasks += [asyncio.create_task(query(engine)) for _ in range(6)]
    await asyncio.sleep(0.05)
    print("ready", flush=True)
    await asyncio.wait(tasks)


asyncio.run(main())
