"""What a heap census knows of one process, besides its paths. This is stored data, like the profile model."""

from dataclasses import dataclass, field, replace

OTHER_TYPES = "<other types>"


@dataclass(kw_only=True)
class CensusType:
    """The objects of one type. `bytes` has their own buffers, but not the objects that they refer to."""

    name: str
    count: int
    bytes: int


@dataclass(kw_only=True)
class CensusHolder:
    """An object, with everything whose path leads through it. No holder is below another."""

    path: str
    file: str = ""
    # Where the path starts: at a `global`, in a `thread`'s or a `task`'s frame, or `none` that Python has.
    root: str
    type: str
    # The length of a built-in container.
    entries: int | None = None
    # How many objects have this path, as one variable does in many tasks.
    instances: int = 1
    objects: int
    bytes: int


@dataclass(kw_only=True)
class Census:
    # Both have the largest first.
    types: list[CensusType] = field(default_factory=list)
    holders: list[CensusHolder] = field(default_factory=list)
    # Those that `gc.get_objects()` would list, and those that `gc.freeze()` hides from it.
    tracked_objects: int = 0
    # They were freed before they could be read, or made after the census began.
    skipped_objects: int = 0
    # It stopped before it had read everything.
    partial: bool = False
    rss_bytes: int = 0
    # The part of RSS that is mapped files or shared memory.
    mapped_bytes: int = 0
    swapped_bytes: int = 0
    # What the allocator adds to objects by rounding their sizes up.
    padding_bytes: int = 0
    # The part of the objects' buffers that is not resident, like that of a new `numpy.zeros`.
    untouched_bytes: int = 0
    # Resident, and kept for later use by Python's allocator or by glibc's. None where it is unknown.
    free_bytes: int | None = None
    # Of its tensors on a GPU. They are in no type's or holder's bytes.
    device_bytes: int = 0
    # Its mappings of files in /dev/shm, whether or not it has touched their pages.
    segments: int = 0
    segment_bytes: int = 0
    # In a fork: about so much of its own memory is pages that are still the same as its parent's.
    copied_bytes: int = 0

    @property
    def objects(self) -> int:
        return sum(each.count for each in self.types)

    @property
    def heap_bytes(self) -> int:
        return sum(each.bytes for each in self.types)

    @property
    def explained_bytes(self) -> int:
        """The part of RSS that the objects take."""
        return max(0, min(self.heap_bytes + self.padding_bytes - self.untouched_bytes, self.rss_bytes))

    def abridged(self, types: int, holders: int) -> "Census":
        """With only its largest types and holders, and the same totals."""
        kept, rest = self.types[:types], self.types[types:]
        if rest:
            count, size = sum(each.count for each in rest), sum(each.bytes for each in rest)
            kept.append(CensusType(name=OTHER_TYPES, count=count, bytes=size))
        return replace(self, types=kept, holders=self.holders[:holders])
