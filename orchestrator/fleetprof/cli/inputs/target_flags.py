"""From the flags that say who to profile to the fields of a request."""

from dataclasses import dataclass
from typing import Any

from fleetprof.cli.inputs.arguments import mapping, read_input, wrong
from fleetprof.cli.inputs.targets_file import MAX_BYTES, read_targets
from fleetprof.client.flows import Json
from fleetprof.client.options import batch_body, request_body


@dataclass
class Who:
    pids: list[int]
    nodes: list[str]
    match: str | None
    labels: list[str]
    targets: str | None
    command: list[str]
    sample: int | None
    dry_run: bool

    def __post_init__(self) -> None:
        selects = self.match is not None or bool(self.labels)
        ways = {
            "--pid": self.pids,
            "--match or --label": selects,
            "--targets": self.targets,
            "a command": self.command,
        }
        given = [way for way, value in ways.items() if value]
        if len(given) > 1:
            raise wrong(f"There is both {given[0]} and {given[1]}.", "Say who to profile in one way.")
        if not (given or self.nodes):
            raise wrong(
                "Say who to profile: --pid P, --match TEXT, --label K=V, --targets FILE, or -- COMMAND.",
                "`fleetprof ps` lists the processes.",
            )
        if self.match == "":
            raise wrong("--match is empty, which would select every process.", "For that, give --node '*'.")
        if self.command and self.command[0].isdigit():
            raise wrong(
                f"{self.command[0]} is not a command.", f"For a process, give --pid {self.command[0]}."
            )
        if self.nodes and (self.targets or ((self.pids or self.command) and len(self.nodes) > 1)):
            raise wrong("--node doesn't fit here.", "A pid is on one node, and a targets file names its own.")
        if (self.sample or self.dry_run) and self.command:
            raise wrong("--sample and --dry-run don't go with a command.", "Leave them out.")

    @property
    def is_batch(self) -> bool:
        return self.dry_run or bool(self.sample) or not (self.command or len(self.pids) == 1)

    def request(self, kind: str, options: dict[str, Any]) -> tuple[str, Json]:
        """The collection to post to, and the body."""
        node_id = next(iter(self.nodes), None)
        if not self.is_batch:
            return "profiles", request_body(
                kind, {**options, "node_id": node_id, "pid": next(iter(self.pids), None)}
            )
        who: dict[str, Any]
        if self.pids:
            who = {"targets": [{"node_id": node_id, "pid": pid} for pid in self.pids]}
        elif self.targets:
            who = {"targets": read_targets(read_input(self.targets, MAX_BYTES), self.targets)}
        else:
            who = {
                "match": self.match,
                "labels": mapping(self.labels, "--label"),
                "nodes": self.nodes or None,
            }
        body = batch_body(kind, {**options, **who, "sample": self.sample})
        return "batches", {**body, "dry_run": self.dry_run or None}
