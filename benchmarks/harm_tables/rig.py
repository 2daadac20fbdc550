"""Shared by the tables: the options of a run, and the tests' real agent and targets."""

import importlib
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
cgroups: Any = importlib.import_module("support.cgroups")
processes: Any = importlib.import_module("support.processes")
pythons: Any = importlib.import_module("support.pythons")
recording: Any = importlib.import_module("support.recording")
services: Any = importlib.import_module("support.service")
_lone_agent: Any = importlib.import_module("support.lone_agent")
_ordinary: Any = importlib.import_module("support.ordinary")

USERS = ("root", "ordinary")


class Options(NamedTuple):
    python: str
    # An empty list stands for each table's default.
    targets: list[str]
    settings: list[str]
    users: list[str]
    windows: int
    control: bool
    samples: int
    rate: int | None


def chosen(names: Iterable[str], wanted: list[str]) -> list[str]:
    return [name for name in names if name in wanted or not wanted]


def prefix_of(user: str) -> list[str]:
    return list(_ordinary.as_ordinary_user()) if user == "ordinary" else []


@contextmanager
def warm_agent(user: str, prefix: Sequence[object] = ()) -> Iterator[Any]:
    """An agent that has taken a first profile, and so has loaded all that it needs."""
    with processes.Processes() as started:
        prefix = [*prefix, *prefix_of(user)]
        with _lone_agent.LoneAgent(started, prefix=prefix, stderr=subprocess.DEVNULL) as agent:
            agent.capture("wall", started.target("sleeper", prefix=prefix_of(user)).pid, 0.1)
            yield agent


def print_header(labels: Sequence[str], figures: Sequence[str]) -> None:
    print()
    print_row(*labels, *figures)
    print("|" + "---|" * len(labels) + "--:|" * len(figures))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
