"""Why a sampled line has no source text. The names are stored with profiles."""

from collections.abc import Mapping

NOT_ALLOWED = "not_allowed"
UNREADABLE = "unreadable"
CHANGED = "changed"
MISMATCH = "mismatch"
OUT_OF_TIME = "out_of_time"
DIFFERS = "differs"
# The key of a reason that holds for every file.
ANY_FILE = ""

_REASONS = {
    NOT_ALLOWED: "the node's agent was started without --allow-source",
    UNREADABLE: "the agent found no .py file at this path that the process's user can read",
    CHANGED: "the file has changed since the process started",
    MISMATCH: "the file doesn't have the code that ran",
    OUT_OF_TIME: "the agent ran out of time before it read this file",
    DIFFERS: "the processes have different versions of this file",
}


def why_no_source(gaps: Mapping[str, str], file: str, has_some: bool) -> str:
    """`gaps` is a profile's `source_gaps`. A result that an earlier agent took has none.

    `has_some` means that other lines of the file have their text.
    """
    reason = _REASONS.get(gaps.get(file) or gaps.get(ANY_FILE, ""))
    if has_some:
        return "Some lines of this file have no source text" + (f": {reason}." if reason else ".")
    return f"No source text: {reason}." if reason else "No source text was stored for this file."
