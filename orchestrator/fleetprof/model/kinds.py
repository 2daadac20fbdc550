"""The kinds of capture. Code asks this table what a kind is like, instead of comparing names."""

from typing import Literal, NamedTuple

Kind = Literal["cpu", "wall", "gil", "stacks", "memory", "heap"]
Unit = Literal["seconds", "bytes", "threads"]

# For any text that offers `native` or sampling pausing.
PAUSE_EFFECT = "A pause acts like a signal: it can cut a write or a send short, and C code can get EINTR."


class Permission(NamedTuple):
    """Something that an agent refuses until its operator turns `setting` on."""

    setting: str
    # Reads "{subject} are off, since {reason}."
    subject: str
    reason: str

    @property
    def flag(self) -> str:
        return "--" + self.setting.replace("_", "-")


class KindSpec(NamedTuple):
    label: str
    unit: Unit
    method: Literal["sampled", "dump", "traced", "census"]
    purpose: str
    permission: Permission | None = None


KINDS: dict[str, KindSpec] = {
    "cpu": KindSpec(
        "CPU", "seconds", "sampled", "Where running threads spend their time. For a process that is busy."
    ),
    "wall": KindSpec(
        "Wall",
        "seconds",
        "sampled",
        "Where all threads spend their time, waiting too. For a process that is slow but not busy.",
    ),
    "gil": KindSpec("GIL", "seconds", "sampled", "Where the holder of the GIL spends its time."),
    "stacks": KindSpec(
        "Stacks", "threads", "dump", "Every thread's and task's stack, now. For a process that hangs."
    ),
    "memory": KindSpec(
        "Memory",
        "bytes",
        "traced",
        "What allocates memory. It injects code into the process, and slows it while it runs.",
        Permission("allow_memory", "Memory profiles", "they inject code into the target"),
    ),
    "heap": KindSpec(
        "Heap",
        "bytes",
        "census",
        "What holds the memory now. It only reads the process, and doesn't pause it.",
    ),
}

# Test a kind with `in`, which also suits a kind from a later version.
SAMPLED_KINDS = tuple(kind for kind, spec in KINDS.items() if spec.method == "sampled")
# A dump is taken at one moment, so it has no duration.
DUMP_KINDS = tuple(kind for kind, spec in KINDS.items() if spec.method == "dump")
TRACED_KINDS = tuple(kind for kind, spec in KINDS.items() if spec.method == "traced")
CENSUS_KINDS = tuple(kind for kind, spec in KINDS.items() if spec.method == "census")
# These take as long as they take, and ignore `duration`.
UNTIMED_KINDS = (*DUMP_KINDS, *CENSUS_KINDS)
# Their values are counted, not sampled, so two of them compare by size.
BYTE_KINDS = tuple(kind for kind, spec in KINDS.items() if spec.unit == "bytes")
