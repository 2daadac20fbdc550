"""Removes the literals from an SQL statement, whatever its dialect.

Where dialects disagree on where a string or a comment ends, the rest of the statement is dropped.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from fleetprof.common.text import shorten

MAX_READ_LENGTH = 16_384
_MAX_LENGTH = 300
_TOKEN = re.compile(
    r"""
      (?P<space> \s+ | --[^\n]* | /\* (?:(?!/\*|\*/).)* \*/ )
    | (?P<literal>
          (?:[ENXBenxb]|[Uu]&|_\w+)? ' (?:[^'\\]|''|\\[^'])* '(?!')
        | \$(?P<tag>(?:[^\W\d]\w*)?)\$ .*? \$(?P=tag)\$
        | \$\d+ | %[sbt] | %\(\w+\)[sbt] | \?\d*
        | (?:\d|\.\d) (?:[eE][+-]\d|[\w.])*
        | (?i:true|false)\b
      )
    | (?P<quoted> " (?:[^"\\]|""|\\[^"])* "(?!") )
    | (?P<word> `[^`'"]*` | [^\W\d][\w$]* (?![\w$]*') )
    | (?P<unclear> ['"`$\#\w] | /\* )
    | (?P<symbol> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_VERBS = frozenset(
    """
    ALTER ANALYZE BEGIN CALL CLOSE COMMIT COPY CREATE DECLARE DELETE DO DROP EXECUTE EXPLAIN FETCH GRANT
    INSERT LISTEN LOCK MERGE NOTIFY PRAGMA PREPARE REFRESH REINDEX RELEASE REPLACE ROLLBACK SAVEPOINT SELECT
    SET SHOW START TRUNCATE UPDATE VACUUM VALUES WITH
    """.split()  # noqa: SIM905
)
_BEFORE_NAMES = frozenset({".", "FROM", "JOIN", "INTO", "UPDATE", "TABLE"})
_VALUE_LIST = re.compile(r"\(\s?-?\?(?:\s?,\s?(?:-?\?|NULL))*\s?\)", re.IGNORECASE)
_ROWS = re.compile(r"\(\?\)(?:\s?,\s?\(\?\))+")
# An ORM lists every column, which would push the table's name out of sight.
_COLUMNS = re.compile(r"^(SELECT(?: DISTINCT)?) (?:(?!\b(?:SELECT|FROM)\b).){60,} (?=FROM\b)", re.IGNORECASE)


@lru_cache(maxsize=256)
def without_literals(text: str) -> str:
    """Each literal or parameter becomes `?`, and a list of them `(?)`. Empty if it is not a statement."""
    tokens = list(_tokens(text))
    words = [word.upper() for _, word, _ in tokens]
    if next((word for word in words if word != "("), "") not in _VERBS:
        return ""
    parts, in_columns = [], words[0] == "INSERT"
    for index, (kind, word, follows_space) in enumerate(tokens):
        in_columns &= words[index] not in ("VALUES", "VALUE", "SELECT", "SET")
        if kind == "quoted":
            # MySQL and SQLite take "text" for a string, so it is kept only where a string can't be.
            before, after = words[index - 1], "".join(words[index + 1 : index + 2])
            is_assigned = before in ("SET", ",") and after == "=" and words[0] == "UPDATE"
            is_table = before in _BEFORE_NAMES and not (before == "FROM" and _is_operand(words[:index]))
            is_name = in_columns or is_assigned or is_table or after == "."
            kind = "word" if is_name and word[1:-1].isidentifier() else "literal"
        parts.append(" " * follows_space + ("?" if kind == "literal" else word))
    statement = _ROWS.sub("(?)", _VALUE_LIST.sub("(?)", "".join(parts).strip()))
    return shorten(_COLUMNS.sub(r"\1 … ", statement), _MAX_LENGTH)


def _is_operand(before: list[str]) -> bool:
    """Whether the FROM that ends these words takes a value, as in `TRIM(x FROM y)` or `IS DISTINCT FROM`."""
    depth = 0
    for word in reversed(before[:-1]):
        depth += (word == ")") - (word == "(")
        if depth < 0 or (not depth and word in ("SELECT", "DELETE")):
            return depth < 0 or before[-2] == "DISTINCT"
    return True


def _tokens(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each one's kind and text, and whether a space or a comment comes before it."""
    follows_space = False
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "unclear":
            yield "symbol", "…", True
            return
        if match.lastgroup != "space":
            yield match.lastgroup or "", match[0], follows_space
        follows_space = match.lastgroup == "space"
