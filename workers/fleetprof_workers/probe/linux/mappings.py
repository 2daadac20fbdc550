"""A process's mappings, from /proc/PID/maps."""

from typing import NamedTuple

# Reading a device's memory can have side effects. This one is ordinary memory.
_ZERO_DEVICE = "/dev/zero"


class Mapping(NamedTuple):
    addresses: range
    # As in "rw-p".
    permissions: str
    offset: int
    inode: int
    path: str

    @property
    def is_private(self) -> bool:
        """Whether it is the process's own readable memory, or its own view of a file."""
        is_device = self.path.startswith("/dev/") and self.path != _ZERO_DEVICE
        return self.permissions[::3] == "rp" and not is_device

    @property
    def is_writable(self) -> bool:
        return "w" in self.permissions

    @property
    def is_executable(self) -> bool:
        return "x" in self.permissions

    @property
    def has_file(self) -> bool:
        return bool(self.inode) and self.path != _ZERO_DEVICE


def read_mappings(thread_id: int) -> list[Mapping]:
    """In order of address. Raises OSError."""
    mappings = []
    with open(f"/proc/{thread_id}/maps", errors="surrogateescape") as file:
        for line in file:
            span, permissions, offset, _, inode, *path = line.rstrip("\n").split(maxsplit=5)
            start, _, end = span.partition("-")
            addresses = range(int(start, 16), int(end, 16))
            mappings.append(Mapping(addresses, permissions, int(offset, 16), int(inode), "".join(path)))
    return mappings
