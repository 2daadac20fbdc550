"""Whether the name of a flag, a setting or a variable says that its value is a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    NONE = 0
    # Like `sort-key` and `pad-token`. Only a flag's value that looks like a password is hidden.
    UNLIKELY = 1
    # Often harmless, like `key`. The value of such a flag is hidden, but not that of a label or a variable.
    WEAK = 2
    # A short number is a count, as in `--max-tokens 512`. Any other value is hidden.
    UNLESS_NUMBER = 3
    STRONG = 4


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST_NAME = 100
# Matched at the end of a name, whose words are joined by `-`.
_SECRET = re.compile(
    r"(?:pass-?(?:word|wd|phrase|code)?|pwd|pw|secret|token|key|cred(?:ential)?|auth|authorization|cookie"
    r"|signature|dsn|jwt|bearer|mnemonic|(?:access|auth|recovery)-?code|seed-phrase|sess(?:ion)?-?id|web-?hook(?:-url)?"
    r"|(?<![a-z])(?:sig|pat|pin|psk|t?otp|salt|pepper|sas|hmac|sid|session|license|login))(s?)$"
)
_SECRET_INSIDE = re.compile(
    r"passw(?:or)?d|passphrase|secret(?!ar)|(?:api|private|access)-?key|token(?!i[sz])|-pass-|(?<![a-z])pwd?-"
)
_WEAK = re.compile(r"key|auth|sig|signature|pass|pin|salt|sid|session|license|login")
_UNLIKELY = re.compile(
    r"(?:multi|first|second|single|forward|backward)-pass$"
    r"|(?<![a-z])(?:sort|partition|routing|cache|public|pub|foreign|group|shard|index|join|label|text|input|output"
    r"|metric|object|row|column|idempotency|lock|process)-?keys?$"
    r"|(?<![a-z])(?:eos|bos|pad|unk|sep|cls|mask|stop)-tokens?$"
)
_HARMLESS = re.compile(
    r"(?:mon|tur|don|hoc|hot|whis)keys?$|(?:by|com|sur|multi)pass$"
    # These describe a secret, and don't hold it.
    r"|(?:-|passw(?:or)?d|phrase|secret|token|key)s?(?:file(?:name|path)?|path|dir|directory|stdin)$"
    r"|-(?:name|ids?|type|env|ur[il]|endpoint|port|mode|method|header|field|format|policy|algorithm|ttl|timeout"
    r"|arn|ref)$"
)
# `token-cache` is a place for tokens, but `redis-password-cache` is the cache's password.
_PART = re.compile(
    r"-(?:host|backend|provider|manager|service|server|store|bucket|cache|refresh|refresher|rotation|rotator"
    r"|reset|worker|thread|queue)$"
)
_PASSWORD = re.compile(r"pass|pw")
# Names that leave no doubt, as they are written.
SURE_NAME = (
    r"(?i:password|passwd|passphrase|secret|token|credentials?|authorization|cookie|signature|dsn|pgpass"
    r"|(?:api|access|secret|private|account|license)[-_]?key|(?<![a-z0-9])(?:pass|pwd|pw|key|auth|sig))"
)
_SECRET_DESPITE_ENDING = re.compile(r"(?:sess(?:ion)?|secret)-id$|hook-url$")
_COUNTED = re.compile(r"(?:^|-)(?:max|min|num|n|per)-")


def words_of(name: str) -> str:
    """`dbPassword` and `--DB_PASSWORD` are both `db-password`."""
    return "-".join(_WORD.findall(name[-_LONGEST_NAME:])).lower()


def is_password(name: str) -> bool:
    return bool(_PASSWORD.search(words_of(name)))


def may_name_a_part(name: str) -> bool:
    """Whether it may be a part of a system that handles secrets, as `token-refresher` is."""
    return bool(_PART.search(words_of(name))) and not is_password(name)


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    words = words_of(name)
    if _HARMLESS.search(words) and not _SECRET_DESPITE_ENDING.search(words):
        return Secrecy.NONE
    if _UNLIKELY.search(words) and not _SECRET_INSIDE.search(words.rpartition("-")[0]):
        return Secrecy.UNLIKELY
    if _WEAK.fullmatch(words):
        return Secrecy.WEAK
    if found := _SECRET.search(words):
        is_count = _COUNTED.search(words) or found[0] in ("tokens", "keys", "sessions")
        return Secrecy.UNLESS_NUMBER if is_count else Secrecy.STRONG
    return Secrecy.UNLESS_NUMBER if _SECRET_INSIDE.search(words) else Secrecy.NONE
