"""Shared by the benchmarks: the tests' real service, a light HTTP client, and a row of the table."""

import asyncio
import importlib
import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
support: Any = importlib.import_module("support.service")
script: Callable[[str], str] = importlib.import_module("support.processes").script
wait_for: Any = importlib.import_module("support.waiting").wait_for


class Row(NamedTuple):
    figure: str
    measured: str
    baseline: str
    result: str
    goal: str
    met: bool


def at_most(figure: str, seconds: float, baseline: float, what: str, goal: float) -> Row:
    ratio = seconds / baseline
    measured, base = (f"{value * 1000:,.{0 if value > 0.1 else 2}f} ms" for value in (seconds, baseline))
    return Row(figure, measured, f"{base}, {what}", f"{ratio:.2f}x", f"at most {goal:g}x", ratio <= goal)


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def simulated_targets(count: int, nodes: int) -> list[dict[str, object]]:
    return [{"node_id": f"sim-{number % nodes}", "pid": 1 + number // nodes} for number in range(count)]


class Connection:
    """One kept-alive connection. A full HTTP client would use more CPU than the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    def send(self, path: str, body: object = None) -> None:
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nHost: bench\r\n"
        head += f"Content-Length: {len(content)}\r\n"
        self._writer.write(f"{head}Authorization: Bearer {support.ADMIN_TOKEN}\r\n\r\n".encode() + content)

    async def request(self, path: str, body: object = None) -> bytes:
        self.send(path, body)
        head = await self._reader.readuntil(b"\r\n\r\n")
        content = await self._reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{path} answered {content!r}")
        return content

    def close(self) -> None:
        self._writer.close()


def print_rows(rows: Iterable[Row]) -> int:
    """As a Markdown table. Returns the exit status, which is 1 if a goal is missed."""
    print("| Figure | Measured | Baseline | Result | Goal | |\n|---|--:|--:|--:|--:|---|")
    missed = False
    for row in rows:
        print("|", " | ".join([*row[:-1], "met" if row.met else "**missed**"]), "|", flush=True)
        missed |= not row.met
    return int(missed)
