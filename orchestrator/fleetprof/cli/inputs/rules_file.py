"""Reading a TOML file of rules. Each mistake is reported with its line number."""

import difflib
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from fleetprof.cli.inputs.decoding import decode
from fleetprof.client.errors import invalid_request
from fleetprof.common.text import format_bytes, printable, shorten
from fleetprof.model.requests import Selector
from fleetprof.model.rules import CONDITIONS, MAX_RULES, RuleCapture, RuleSpec

MAX_BYTES = 256 * 1024

Path = Sequence[str | int]

_MISTAKES_SHOWN = 5
_SECTIONS: dict[str, type[BaseModel]] = {"selector": Selector, "capture": RuleCapture}
# The line number of a value that spans more lines than this may be reported wrongly.
_LONGEST_VALUE_LINES = 40
_LOOKALIKES = {"\u201c\u201d\u2018\u2019": "curly quotes", "\u00a0\u200b\u202f": "a special space"}
_FORMAT_HINT = "Each rule begins with a line `[[rules]]`; `fleetprof rules apply --help` shows one."


def read_rules(data: bytes, name: str) -> list[RuleSpec]:
    """Raises `RequestRefused` (`invalid_request`) unless every rule is valid. `name` is for messages."""
    name = "standard input" if name == "-" else printable(name)
    try:
        return _Document(_text_of(data)).rules()
    except ValueError as error:
        raise invalid_request(f"{name}: {error}", "Nothing was changed.") from None


def _text_of(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {format_bytes(MAX_BYTES)}. Split it.")
    text, is_unicode = decode(data)
    if not is_unicode or "\x00" in text:
        # A wrong guess at a code page would silently change what a selector matches.
        line = re.split(r"[^\x01-\x7f]", text, maxsplit=1)[0].count("\n") + 1
        raise ValueError(f"line {line}: it is not UTF-8 text. Save the file as UTF-8.")
    # Text pasted from a chat may have Markdown fences. They become blank lines, to keep the line numbers.
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text) if text.lstrip().startswith("```") else text


class _Document:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        try:
            self._data = tomllib.loads(text)
        except RecursionError:
            raise ValueError("its values are nested too deeply.") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(self._syntax_mistake(str(error))) from None

    def rules(self) -> list[RuleSpec]:
        for key in self._data:
            if key != "rules":
                raise ValueError(
                    f"line {self._line_of([key])}: `{_shown(key)}` is not known here. {_FORMAT_HINT}"
                )
        tables = self._data.get("rules")
        if tables is None:
            raise ValueError(f"it has no rules. {_FORMAT_HINT} To have no rules, write `rules = []`.")
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise ValueError(
                f"line {self._line_of(['rules'])}: `rules` is not a list of tables. {_FORMAT_HINT}"
            )
        if len(tables) > MAX_RULES:
            raise ValueError(f"it has {len(tables):,} rules, and the limit is {MAX_RULES}.")
        specs: dict[str, RuleSpec] = {}
        mistakes: list[tuple[int, Path, str]] = []
        for index, table in enumerate(tables):
            try:
                spec = RuleSpec.model_validate(table)
            except ValidationError as error:
                mistakes += [(index, path, message) for path, message in _explain(error)]
                continue
            if specs.setdefault(spec.name, spec) is not spec:
                mistakes.append((index, ["name"], "an earlier rule has the same name"))
        if mistakes:
            raise ValueError(self._describe(mistakes))
        return list(specs.values())

    def _describe(self, mistakes: Sequence[tuple[int, Path, str]]) -> str:
        placed = []
        for index, path, message in mistakes[:_MISTAKES_SHOWN]:
            line, name = self._line_of(["rules", index, *path]), self._data["rules"][index].get("name")
            rule = f"rule {_shown(name)}" if name and isinstance(name, str) else f"rule number {index + 1}"
            placed.append((line, f"line {line}, {rule}: {message}"))
        more = len(mistakes) - len(placed)
        return "; ".join(text for _, text in sorted(placed)) + (f"; and {more:,} more." if more else ".")

    def _line_of(self, path: Path) -> int:
        """The line that defines the path, or its nearest parent. tomllib doesn't report positions, so this
        searches for the shortest beginning of the file that has the path.
        """
        while not _has(self._data, path):
            path = path[:-1]

        def is_defined_by(line: int) -> bool:
            # A file that is cut inside a value doesn't parse, so add lines until it does.
            for end in range(line, line + _LONGEST_VALUE_LINES):
                with suppress(tomllib.TOMLDecodeError):
                    return _has(tomllib.loads("\n".join(self._lines[:end])), path)
            return True

        return bisect_left(range(len(self._lines)), True, lo=1, key=is_defined_by)

    def _syntax_mistake(self, message: str) -> str:
        what, _, place = message.rpartition(" (at ")
        found = re.match(r"line (\d+), column (\d+)", place)
        if not found:
            return f"at its end, it is not TOML: {_shown(what, 100)}."
        line = self._lines[int(found[1]) - 1]
        hints = [f" It has {name}: retype it." for some, name in _LOOKALIKES.items() if set(some) & set(line)]
        if not hints and re.search(r"=\s*(?!true|false)[\d.]*[A-Za-z%]", line):
            hints = [' Text, and amounts with a unit, need quotes: "30s".']
        detail = f"line {found[1]}, column {found[2]}: it is not TOML: {_shown(what, 100)}"
        return f"{detail}, in `{_shown(line.strip(), 80)}`.{''.join(hints)}"


def _explain(invalid: ValidationError) -> Iterator[tuple[Path, str]]:
    for error in invalid.errors():
        path = list(error["loc"])
        known: type[BaseModel] = _SECTIONS.get(str(path[0]), RuleSpec) if len(path) > 1 else RuleSpec
        if path[:1] == ["condition"] and path[1:]:
            known = CONDITIONS[str(path.pop(1))]
        name = _shown(".".join(map(str, path)))
        if error["type"] == "extra_forbidden":
            yield path, f"`{name}` is not known{_hint(str(path[-1]), known)}"
        elif error["type"] == "missing":
            yield path, f"`{name}` is missing"
        elif error["type"].startswith("union_tag"):
            yield [*path, "type"], f"`condition.type` should be one of {', '.join(CONDITIONS)}"
        elif error["type"] in ("model_type", "model_attributes_type", "dict_type"):
            yield path, f"`{name}` should be a table, like {{ key = value }}"
        else:
            message = printable(error["msg"].removeprefix("Value error, ").removeprefix("Input "))
            if error["type"] == "string_type":
                message = "should be text, in quotes"
            yield path, f"`{name}`: {message}" if name else message


def _hint(key: str, model: type[BaseModel]) -> str:
    if model is not RuleSpec and key in RuleSpec.model_fields:
        return " (it belongs to the rule itself, so put it right below `[[rules]]`)"
    names = [field.alias or name for name, field in model.model_fields.items()]
    near = difflib.get_close_matches(key.lower()[:100], names, 1)
    return f" (did you mean `{near[0]}`?)" if near else f" (the known keys are {', '.join(names)})"


def _has(data: Any, path: Path) -> bool:
    try:
        for step in path:
            data = data[step]
    except (KeyError, IndexError, TypeError):
        return False
    return True


def _shown(text: str, length: int = 60) -> str:
    return printable(shorten(text, length))
