"""The commands without a service. Run `python -m benchmarks.direct` as root, from the checkout."""

import importlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.rig import Row, print_rows, timed

sandboxes: Any = importlib.import_module("support.sandbox")
ssh_hosts: Any = importlib.import_module("support.ssh_hosts")
pythons: Any = importlib.import_module("support.pythons")
Processes: Any = importlib.import_module("support.processes").Processes

_ROUNDS = 15


def _medians(*actions: Callable[[], object]) -> list[float]:
    """They take turns, so that a busy moment weighs on all of them."""
    rounds = [[timed(action) for action in actions] for _ in range(_ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _row(figure: str, seconds: float, baseline: float, what: str, limit: float) -> Row:
    ratio, goal = f"{seconds / baseline:.1f}x", f"at most {limit:.2f} s"
    return Row(figure, f"{seconds:.2f} s", f"{baseline:.2f} s, {what}", ratio, goal, seconds <= limit)


def rows(sandbox: Any) -> Iterator[Row]:
    hosts = ssh_hosts.start_ssh_hosts(sandbox, 4)
    cli = sandbox.cli

    sandbox.target("sleeper")
    pid = json.loads(cli("ps", "--match", "sleeper", "--json").stdout)["items"][0]["pid"]
    dump, version = _medians(partial(cli, "stacks", "--pid", pid), partial(cli, "--version"))
    yield _row("A dump on this machine", dump, version, "`fleetprof --version`", max(0.4, 2 * version))

    for name, python in (
        ("our own version of Python", sys.executable),
        ("Python 3.10", pythons.python_of("3.10")),
    ):
        target = hosts["node1"].target("sleeper")
        stacks = partial(cli, "stacks", "--ssh", "root@node1", "--match", "sleeper", "--python", python)
        dump, ssh = _medians(stacks, partial(sandbox.run, "ssh", "root@node1", "true"))
        yield _row(f"A dump over ssh, with {name} there", dump, ssh, "`ssh HOST true`", ssh + 0.5)
        sandbox.processes.end(target)

    ssh_hosts.start_ranks(hosts, 16, stuck=6)

    def name_the_rank() -> None:
        assert "rank 6 on node3 is in load_batch" in cli("stacks", "--ssh", "node[1-4]").stdout

    named, ssh = _medians(name_the_rank, partial(sandbox.run, "ssh", "node1", "true"))
    yield _row("The stuck rank of 16, behind four servers", named, ssh, "`ssh HOST true`", 3.0)


def main() -> int:
    # An installed fleetprof has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        return print_rows(rows(sandboxes.Sandbox(processes, Path(folder))))


if __name__ == "__main__":
    sys.exit(main())
