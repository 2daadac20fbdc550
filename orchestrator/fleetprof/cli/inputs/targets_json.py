"""Targets as JSON: a list, an object that holds one, or a stream of values as JSON Lines and jq write."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fleetprof.cli.inputs.targets_fields import Entry, bad_input, columns_of, quoted, split_pair

_COMMENT = re.compile(r"^[ \t]*(?:#|//).*$", re.MULTILINE)
# An IPv6 address in brackets starts like a list, and so does a title such as [production].
_START = re.compile(r"\s*(?:\{|\[\s*(?:[{\[\]\"']|\Z))")
_SPACE = re.compile(r"\s*")
_BETWEEN = re.compile(r"[\s,]*")
_LISTS = ("targets", "items", "processes")


def looks_like_json(text: str) -> bool:
    return _START.match(_COMMENT.sub("", text)) is not None


def json_entries(text: str) -> Iterator[Entry]:
    reader = _Reader(_COMMENT.sub("", text))
    try:
        yield from reader.entries()
    except json.JSONDecodeError as error:
        raise bad_input(
            error.lineno, f"this is not valid JSON ({error.msg}, column {error.colno})."
        ) from None
    except (RecursionError, ValueError):
        raise bad_input(reader.line(), "this JSON is nested too deeply, or has a huge number.") from None


class _Reader:
    """Walks the outer lists itself, because `json` doesn't say on which line a value began."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._counted, self._line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=_Object)

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def entries(self) -> Iterator[Entry]:
        while start := self._skip(_BETWEEN):
            if start == "[":
                yield from self._list()
                continue
            line, began = self.line(), self._position
            value = self._value()
            keys = [key.lower() for key, _ in value.pairs] if isinstance(value, _Object) else []
            if list_key := next((name for name in _LISTS if name in keys), None):
                self._check_complete(line, value)
                end, self._position = self._position, began
                yield from self._list_in_object(list_key)
                self._position = end
            else:
                yield Entry(line, _fields(value))

    def _check_complete(self, line: int, page: "_Object") -> None:
        if any(key == "next_cursor" and value for key, value in page.pairs):
            raise bad_input(line, "this is one page of a longer list.", "List them all, or use a selector.")

    def _skip(self, pattern: re.Pattern[str]) -> str:
        """Skips past the pattern. Returns the next character, or an empty string at the end."""
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        value, self._position = self._decoder.raw_decode(self._text, self._position)
        return value

    def _list(self) -> Iterator[Entry]:
        self._position += 1
        while (start := self._skip(_BETWEEN)) != "]":
            if not start:
                raise bad_input(
                    self.line(), "the file ends in the middle of a list.", "Check that it is complete."
                )
            yield Entry(self.line(), _fields(self._value()))
        self._position += 1

    def _list_in_object(self, name: str) -> Iterator[Entry]:
        """The object is known to be valid, and to have that key."""
        self._position += 1
        while True:
            self._skip(_BETWEEN)
            key = self._value()
            self._skip(_SPACE)
            self._position += 1
            start = self._skip(_SPACE)
            if key.lower() == name:
                if start != "[":
                    raise bad_input(self.line(), f"`{name}` is not a list.")
                yield from self._list()
                return
            self._value()


class _Object:
    """A JSON object that keeps repeated keys. A dict would silently keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = pairs


def _fields(value: object) -> dict[str, object]:
    if isinstance(value, str):
        return split_pair(value) or {"problem": f"{quoted(value)} is not node:pid."}
    if isinstance(value, list) and len(value) == 2:
        fields: dict[str, object] = {"node": value[0], "pid": value[1]}
    elif isinstance(value, _Object):
        fields = {}
        for field, positions in columns_of([key for key, _ in value.pairs]).items():
            fields[field] = value.pairs[positions[0]][1]
            if any(value.pairs[position][1] != fields[field] for position in positions[1:]):
                return {"problem": f"{field} is given twice."}
    else:
        return {"problem": "a target is an object with node_id (or ip) and pid."}
    nested = [field for field, each in fields.items() if isinstance(each, list | _Object)]
    return {"problem": f"{nested[0]} should be a single value."} if nested else fields
