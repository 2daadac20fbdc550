"""Masks secrets in command lines before they leave the node."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleetprof.common.text import shorten

MASK = "***"
_MAX_LENGTH = 2000

# A name is secret if it ends in one of these, so `--tokenizer` and `--token-file` are not.
_NAME = (
    r"(?:password|passwd|passphrase|secret|token|credentials?|authorization|cookie|signature|dsn"
    r"|(?:api|access|secret|private|account|license)[-_]?key"
    r"|(?<![a-z0-9])(?:pass|pwd|pw|key|auth|sig)|pgpass)"
)
_QUOTED = r"""'[^']*'?|"[^"]*"?"""
_SECRET_FLAG = re.compile(rf"--?[\w.-]*{_NAME}", re.IGNORECASE)
_WHOLE_ASSIGNMENT = re.compile(rf"([\w.-]*{_NAME}=).+", re.IGNORECASE | re.DOTALL)
_INSIDE_TEXT = [
    # A URL's password. It runs to the last @, because passwords often contain an unescaped @.
    re.compile(r"(://[^\s:/@]*:)\S*(?=@)"),
    re.compile(r"(://)[^\s:/@]+(?=@)"),
    re.compile(r"(\b(?:bearer|authorization:\s*\w+)\s+)[^\s'\"]+", re.IGNORECASE),
    re.compile(
        rf"""({_NAME}['"]?\s*(?:=|:(?!\s*(?:bearer|basic)\s))\s*)(?:{_QUOTED}|[^\s&;,]+)""", re.IGNORECASE
    ),
    # A process title is one argument, with its flags and values inside.
    re.compile(rf"((?:^|\s)--?[\w.-]*{_NAME}\s+)(?!--)(?:{_QUOTED}|\S+)", re.IGNORECASE),
]


def masked_command(arguments: Sequence[str]) -> str:
    return _masked(tuple(arguments))


# Cached because the workers of a service share one command line, which every listing masks again.
@lru_cache(maxsize=256)
def _masked(arguments: tuple[str, ...]) -> str:
    shown: list[str] = []
    previous = ""
    length = 0
    for argument in arguments:
        if _SECRET_FLAG.fullmatch(previous) and not argument.startswith("--"):
            shown.append(MASK)
        else:
            shown.append(_mask(argument))
        previous = argument[:200]
        length += len(shown[-1]) + 1
        if length > _MAX_LENGTH:
            break
    return shorten(" ".join(shown), _MAX_LENGTH)


def _mask(argument: str) -> str:
    if whole := _WHOLE_ASSIGNMENT.fullmatch(argument):
        return whole[1] + MASK
    for pattern in _INSIDE_TEXT:
        argument = pattern.sub(rf"\g<1>{MASK}", argument)
    return argument
