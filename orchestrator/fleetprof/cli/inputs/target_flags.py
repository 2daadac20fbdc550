"""The flags that name the targets of a capture."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetprof.cli.inputs.arguments import mapping, read_input
from fleetprof.client.errors import invalid_request
from fleetprof.client.flows import Json


@dataclass
class TargetFlags:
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
            raise invalid_request(
                f"Both {given[0]} and {given[1]} are given.", "Name the targets in one way."
            )
        if not (given or self.nodes):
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
        return self.dry_run or bool(self.sample) or not (self.command or len(self.pids) == 1)

    def words(self) -> list[str]:
        """As they would be typed."""
        values: dict[str, Sequence[object]] = {
            "--pid": self.pids,
            "--node": self.nodes,
            "--match": [self.match],
            "--label": self.labels,
            "--targets": [self.targets],
            "--sample": [self.sample],
        }
        flags = [word for flag, given in values.items() for one in given if one for word in (flag, str(one))]
        return [*flags, "--", *self.command] if self.command else flags

    def client_arguments(self) -> Json:
        """The arguments for `Client.submit`, or for `Client.submit_batch` if `is_batch`."""
        node_id = next(iter(self.nodes), None)
        if not self.is_batch:
            return {"node_id": node_id, "pid": next(iter(self.pids), None)}
        if self.pids:
            return {"targets": [{"node_id": node_id, "pid": pid} for pid in self.pids], "sample": self.sample}
        if self.targets:
            from fleetprof.cli.inputs.targets_file import MAX_BYTES, read_targets

            targets = read_targets(read_input(self.targets, MAX_BYTES), self.targets)
            return {"targets": targets, "sample": self.sample}
        labels = mapping(self.labels, "--label")
        return {"match": self.match, "labels": labels, "nodes": self.nodes or None, "sample": self.sample}
