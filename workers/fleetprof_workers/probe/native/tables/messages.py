"""What a reader and its table program send each other, as JSON.

The program greets with a text: empty, or why it can't unwind. It answers a `LibraryRequest`, which comes with
a descriptor, with the library's number. It answers a `SiteRequest` with a `SiteFacts`.
"""

from typing import TypedDict

# A DWARF operation and its two operands.
Operation = tuple[int, int, int]
MAX_MESSAGE_BYTES = 2**16


class LibraryRequest(TypedDict):
    # Any user can copy a build id, so tables are shared only among one user's processes.
    uid: int
    # For a copy of a library's memory, the address that it was loaded at. Otherwise 0.
    loaded_at: int


class SiteRequest(TypedDict):
    library: int
    # Of an instruction, in the file.
    offset: int


class SiteFacts(TypedDict, total=False):
    name: str
    # How far the instruction is from its function's start.
    distance: int
    # These are missing for code without an unwind table. `frame` computes the caller's stack pointer.
    frame: list[Operation]
    # Where each register's earlier value is.
    saved: list[tuple[int, list[Operation]]]
    is_outermost: bool
    # It is the frame that the kernel makes for a signal handler.
    is_signal: bool
