"""The mask for a line of source, or a variable's value. Only strings and comments can hold a secret."""

import re
from dataclasses import dataclass

from fleetprof.common.masking.names import Secrecy, secrecy, words_of
from fleetprof.common.masking.patterns import compile_pattern
from fleetprof.common.masking.random_strings import MASK
from fleetprof.common.masking.text import mask

# A string's closing quote may be on another line.
_TOKEN = compile_pattern(
    r"""(?P<start>[bBfFrRtTuU]{0,2}(?P<quote>'''|\"\"\"|['"]))"""
    r"""(?P<body>(?:\\.?|(?!(?P=quote))[^\\])*+)(?P<end>(?P=quote))?"""
    r"|(?P<comment>#.*)|(?P<name>\w+)|(?P<sign>[=!:+]?=|:)|\S"
)
_NAME = compile_pattern(r"[\w.-]+")
_LONG_NUMBER = compile_pattern(r"\d{4,}")
# In one line of a longer call or dict.
_NEXT_ITEM = compile_pattern(r"""\s*+(?:\w++\s*+=|['"][^'"]*+['"]\s*+:)""")


@dataclass
class _Level:
    """The line itself, or the inside of a bracket."""

    hides_all: bool
    hides_value: bool = False
    # Whether the latest operand has a secret's name, and whether an earlier one of `a, b = ` has.
    is_named: bool = False
    was_named: bool = False


def mask_code(code: str, variable: str = "") -> str:
    """Every string in the value of a secret name is hidden, since any of them may be the secret."""
    levels = [_Level(_is_secret(variable))]
    follows_string = False

    def masked(token: re.Match[str]) -> str:
        nonlocal follows_string
        level, text = levels[-1], token[0]
        hides = level.hides_all or level.hides_value
        if token["quote"]:
            body = token["body"]
            level.is_named = bool(_NAME.fullmatch(body)) and _is_secret(body)
            text = token["start"] + (MASK if hides and body else mask(body)) + (token["end"] or "")
        elif token["comment"]:
            text = "#" + mask(text[1:])
        elif token["name"]:
            level.is_named = _is_secret(text)
        elif token["sign"]:
            level.hides_value |= level.is_named or (level.was_named and text == "=")
        elif text in "([{":
            levels.append(_Level(hides))
        elif text in ")]}" and len(levels) > 1:
            inner = levels.pop()
            # As in `row["token"] = ` and `get("token") == `.
            levels[-1].is_named |= inner.is_named and follows_string
        elif text == "," and len(levels) == 1 and not _NEXT_ITEM.match(code, token.end()):
            level.hides_value |= level.is_named and follows_string
            level.was_named |= level.is_named
        elif text == ",":
            # As in `get("TOKEN", "hunter2")`.
            is_default = level.is_named and follows_string and not hides
            is_target = len(levels) == 1 and level.is_named and not hides
            levels[-1] = _Level(level.hides_all, is_default, was_named=level.was_named or is_target)
        elif text == ";":
            levels[-1] = _Level(level.hides_all)
        follows_string = bool(token["quote"])
        return text

    return _TOKEN.sub(masked, code)


def mask_value(variable: str, text: str) -> str:
    """A variable's value. It may be a secret number, or a string whose nested quotes are not valid source."""
    if _LONG_NUMBER.fullmatch(text) and (secrecy(variable) == Secrecy.STRONG or words_of(variable) == "pin"):
        return MASK
    return mask_code(mask(text) if '\\\\"' in text else text, variable)


def _is_secret(name: str) -> bool:
    return secrecy(name) > Secrecy.WEAK or words_of(name) in ("auth", "pass")
