"""The flags that name the targets of a capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer

from fleetprof.cli.inputs.arguments import mapping, read_input
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json

_target = partial(typer.Option, rich_help_panel="Targets")


@dataclass
class TargetFlags:
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="Run this, and profile it until it exits."),
    ] = None
    pids: Annotated[list[int] | None, _target("--pid", "-p", metavar="P", help="A process. Repeatable.")] = (
        None
    )
    nodes: Annotated[
        list[str] | None,
        _target("--node", "-n", metavar="N", help="The pid's node. Without --pid, a glob of nodes."),
    ] = None
    match: Annotated[
        str | None,
        _target("--match", "-m", metavar="TEXT", help="Processes with this in their command line."),
    ] = None
    labels: Annotated[
        list[str] | None,
        _target("--label", "-l", metavar="K=GLOB", help="Processes with this label. Repeatable."),
    ] = None
    targets: Annotated[
        str | None, _target(metavar="FILE", help="CSV, JSON or node:pid lines. `-` is stdin.")
    ] = None
    sample: Annotated[
        int | None, _target(min=1, metavar="N", help="At most N targets, spread across nodes.")
    ] = None
    dry_run: Annotated[bool, _target("--dry-run", help="Only list the targets.")] = False

    def check(self, *, is_remote: bool) -> None:
        """In a pod, on a host or in a job, no flag means every Python process there."""
        selects = self.match is not None or bool(self.labels)
        ways = {
            "--pid": self.pids,
            "--match or --label": selects,
            "--targets": self.targets,
            "a command": self.command,
        }
        given = [way for way, value in ways.items() if value]
        if len(given) > 1:
            raise invalid_request(
                f"Both {given[0]} and {given[1]} are given.", "Name the targets in one way."
            )
        if is_remote and self.command:
            raise invalid_request("A command runs only on this machine.", "Start it there, and give --match.")
        if not (given or self.nodes or is_remote):
            raise invalid_request(
                "Name the targets: --pid P, --match TEXT, --label K=V, --targets FILE, or -- COMMAND.",
                "`fleetprof ps` lists the processes.",
            )
        if self.match == "":
            raise invalid_request(
                "--match is empty, which would select every process.", "For that, give --node '*'."
            )
        if self.command and self.command[0].isdigit():
            raise invalid_request(
                f"{self.command[0]} is not a command.", f"For a process, give --pid {self.command[0]}."
            )
        if self.nodes and (self.targets or ((self.pids or self.command) and len(self.nodes) > 1)):
            raise invalid_request(
                "--node can't be used like this.", "Give one node for a pid, and none with --targets."
            )
        if (self.sample or self.dry_run) and self.command:
            raise invalid_request("--sample and --dry-run don't go with a command.", "Leave them out.")

    @property
    def is_batch(self) -> bool:
        return self.dry_run or bool(self.sample) or not (self.command or len(self.pids or []) == 1)

    def words(self) -> list[str]:
        """As they would be typed."""
        values: dict[str, Sequence[object]] = {
            "--pid": self.pids or [],
            "--node": self.nodes or [],
            "--match": [self.match],
            "--label": self.labels or [],
            "--targets": [self.targets],
            "--sample": [self.sample],
        }
        flags = [word for flag, given in values.items() for one in given if one for word in (flag, str(one))]
        return [*flags, "--", *self.command] if self.command else flags

    def client_arguments(self) -> Json:
        """The arguments for `Client.submit`, or for `Client.submit_batch` if `is_batch`."""
        node_id = self.nodes[0] if self.nodes else None
        if not self.is_batch:
            return {"node_id": node_id, "pid": self.pids[0] if self.pids else None}
        if self.pids:
            return {"targets": [{"node_id": node_id, "pid": pid} for pid in self.pids], "sample": self.sample}
        if self.targets:
            from fleetprof.cli.inputs.targets_file import MAX_BYTES, read_targets

            targets = read_targets(read_input(self.targets, MAX_BYTES), self.targets)
            return {"targets": targets, "sample": self.sample}
        labels = mapping(self.labels, "--label")
        nodes = self.nodes or (None if self.match or labels else ["*"])
        return {"match": self.match, "labels": labels, "nodes": nodes, "sample": self.sample}
