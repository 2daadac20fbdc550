"""Finds the functions in Python source by its indentation.

The agent's own parser would refuse the syntax of a newer Python, and a hostile file can crash it.
"""

import re
from collections.abc import Iterator

from fleetprof_workers.probe.cpython.functions import Definition

# Comments, strings and brackets, and the ends of lines. An unclosed string ends with its line or file.
_TOKEN = re.compile(
    r"""\#[^\n]*
    | (\"""|\'\'\')(?:[^\\"']++|\\.?|(?!\1)["'])*+(?:\1|\Z)
    | "(?:[^\\"\n]++|\\.?)*+"? | '(?:[^\\'\n]++|\\.?)*+'?
    | \\\n | [][(){}\n]""",
    re.VERBOSE | re.DOTALL,
)
_DEFINITION = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
_MAX_NAME_LENGTH = 512


def definitions_in(source: str) -> list[Definition]:
    found = []
    # The blocks that are open: the indentation, the prefix of the names inside, and the first line.
    blocks: list[tuple[int, str, int]] = []
    decorated_at = last = 0
    for first, end, text in (*_statements(source), (0, 0, "end")):
        code = text.lstrip()
        indent = len(text) - len(code)
        while blocks and blocks[-1][0] >= indent:
            _, prefix, start = blocks.pop()
            if prefix.endswith(".<locals>."):
                found.append(Definition(prefix.removesuffix(".<locals>."), range(start, last + 1)))
        outer = blocks[-1][1] if blocks else ""
        if (match := _DEFINITION.match(code)) and len(outer) + len(match[2]) < _MAX_NAME_LENGTH:
            prefix = outer + match[2] + (".<locals>." if match[1] == "def" else ".")
            blocks.append((indent, prefix, decorated_at or first))
        decorated_at, last = (decorated_at or first) if code.startswith("@") else 0, end
    return found


def _statements(source: str) -> Iterator[tuple[int, int, str]]:
    """The first line, the last line and the text of each logical line that has code."""
    start, number, depth = 0, 1, 0
    for token in _TOKEN.finditer(source + "\n"):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token[0] == "\n" and not depth:
            text = source[start : token.start()]
            last = number + text.count("\n")
            if text.lstrip()[:1] not in ("", "#"):
                yield number, last, text.lstrip("\f")
            start, number = token.end(), last + 1
