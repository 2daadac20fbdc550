"""Whether the name of a flag, a setting or a variable says that its value is a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    NONE = 0
    # As often harmless, like `key`. It hides the value of a flag, but not of a label or a variable.
    WEAK = 1
    # A short number is a count, as in `--max-tokens 512`. Any other value is hidden.
    UNLESS_NUMBER = 2
    STRONG = 3


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST_NAME = 100
# Matched at the end of a name, whose words are joined by `-`.
_SECRET = re.compile(
    r"(?:pass-?(?:word|wd|phrase|code)?|pwd|pw|secret|token|key|cred(?:ential)?|auth|authorization|cookie"
    r"|signature|dsn|jwt|bearer|mnemonic|(?:access|auth|recovery)-?code|seed-phrase|sess(?:ion)?-?id|web-?hook(?:-url)?"
    r"|(?<![a-z])(?:sig|pat|pin|psk|t?otp|salt|pepper|sas|hmac|sid|session|license|login))(s?)$"
)
_SECRET_INSIDE = re.compile(r"passw(?:or)?d|passphrase|secret(?!ar)|api-?key|private-?key|token(?!i[sz])")
_WEAK = re.compile(r"key|auth|sig|signature|pass|pin|salt|sid|session|license|login")
_HARMLESS = re.compile(
    r"^(?:no|ask|skip|enable|disable|without)-|(?:mon|tur|don|hoc|hot|whis)keys?$"
    r"|(?:by|com|sur|multi|first-|second-|single-|forward-|backward-|proxy-)pass$"
    r"|(?<![a-z])(?:sort|partition|routing|cache|public|pub|foreign|group|shard|index|join|s3|label|text|input|output"
    r"|metric|object|row|column|idempotency|lock|process)-?keys?$"
    r"|(?<![a-z])(?:eos|bos|pad|unk|sep|cls|mask|stop)-tokens?$"
    # These describe a secret, and don't hold it.
    r"|(?:file|path|dir|directory|stdin)$|-(?:name|ids?|type|env|ur[il]|endpoint|host|port|backend|provider|mode"
    r"|method|header|field|format|policy|algorithm|ttl|timeout|arn|ref|manager|service|server|store|bucket|cache"
    r"|refresh|refresher|rotation|rotator|reset|worker|thread|queue)$"
)
_SECRET_DESPITE_ENDING = re.compile(r"(?:sess(?:ion)?|secret)-id$|hook-url$")
_COUNTED = re.compile(r"(?:^|-)(?:max|min|num|n|per)-")


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    words = "-".join(_WORD.findall(name[-_LONGEST_NAME:])).lower()
    if _HARMLESS.search(words) and not _SECRET_DESPITE_ENDING.search(words):
        return Secrecy.NONE
    if _WEAK.fullmatch(words):
        return Secrecy.WEAK
    if found := _SECRET.search(words):
        is_count = _COUNTED.search(words) or found[0] in ("tokens", "keys", "sessions")
        return Secrecy.UNLESS_NUMBER if is_count else Secrecy.STRONG
    return Secrecy.UNLESS_NUMBER if _SECRET_INSIDE.search(words) else Secrecy.NONE
