"""The process that a capture profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fleetprof.common.masking.hidden_values import command_has, label_matches
from fleetprof.common.masking.text import mask_command
from fleetprof.common.process_key import ProcessKey, namespace_id
from fleetprof.model.selection import Term
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.interpreter import Interpreter


@dataclass
class TargetProcess:
    pid: int
    start_ticks: int
    uid: int
    arguments: list[str] = field(repr=False)
    interpreter: Interpreter | None
    # Major and minor at first; the full version once a sampler has read it.
    python: str = ""
    # The process's own labels, without the node's.
    labels: dict[str, str] = field(default_factory=dict)
    # The process that started it, past any fork server.
    parent_pid: int = 0
    forked: bool = False
    # Stands for a command line that says nothing of the program, as multiprocessing's don't.
    readable_name: str = ""
    # "t" for a free-threaded build.
    build_suffix: str = ""
    # Like `arguments`, these hold secrets. They are only for `met_terms`.
    hidden_labels: dict[str, tuple[str, str]] = field(default_factory=dict, repr=False)
    unmasked_name: str = field(default="", repr=False)

    @cached_property
    def command_line(self) -> str:
        return mask_command(self.arguments)

    @property
    def command(self) -> str:
        return self.readable_name or self.command_line

    @property
    def python_build(self) -> str:
        """For users to read, as in `3.14.2t`."""
        return self.python and self.python + self.build_suffix

    @cached_property
    def key(self) -> ProcessKey:
        return procfs.process_key(self.pid, self.start_ticks)

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.python.split(".")[:2] if part.isdigit())

    def met_terms(self, terms: Sequence[Term]) -> list[int]:
        """The indexes of the terms that it meets with the values that the mask hides."""
        both = (" ".join(self.arguments), self.command_line), (self.unmasked_name, self.readable_name)
        commands = [(raw, masked) for raw, masked in both if raw != masked]

        def meets(label: str, text: str) -> bool:
            if label:
                return label in self.hidden_labels and label_matches(*self.hidden_labels[label], text)
            return any(command_has(raw, masked, text) for raw, masked in commands)

        return [index for index, term in enumerate(terms) if meets(*term)]

    def is_alive(self) -> bool:
        now = procfs.stat(self.pid)
        return now is not None and now.start_ticks == self.start_ticks and not now.is_dead

    def shares_namespace(self, kind: str) -> bool:
        return namespace_id(self.pid, kind) == namespace_id("self", kind)

    def reason_not_to_pause(self) -> str | None:
        """Why ptrace can't be used now, as a phrase that can follow "it"."""
        status = procfs.status(self.pid)
        if (tracer := status.get("TracerPid", "0")) != "0":
            return f"is being traced by pid {tracer}"
        if status.get("State", "").startswith(("T", "t")):
            return "is stopped"
        return None
