"""The mask, for each kind of text. Masking a masked text changes nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleetprof.common.masking.flags import is_harmless, secret_words
from fleetprof.common.masking.names import Secrecy, secrecy
from fleetprof.common.masking.random_strings import HASHED, MASK, hide_known_keys, hide_random
from fleetprof.common.text import shorten

_MAX_COMMAND_LENGTH = 2000
# Of one argument. The rest could show only if most of this were masked.
_MAX_READ_LENGTH = 4 * _MAX_COMMAND_LENGTH

# The closing quote may have been cut off.
_QUOTED = r"""'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?"""
_WORD = re.compile(rf"(?:(?<=\s)(?:{_QUOTED}))?\S*")
_PEM = re.compile(r"(-----BEGIN [A-Z ]{0,30}(?:KEY|KEY BLOCK)-----).*?(?=-----END|\Z)", re.DOTALL)
_URL = re.compile(r"(?<=://)[^\s`]+")
_HOOK = re.compile(
    r"^((?:hooks?\.|hc-ping\.)[^/]*+/|[^?]*?/(?:web)?hook\w{0,3}/|api\.telegram\.org/)[^'\",)]+",
    re.IGNORECASE,
)
# A URL that was shortened before its @.
_CUT_PASSWORD = re.compile(r"^([\w.-]*+:)(?!\d)[^/]+(?=…)")
# Without a scheme, as in Go's and Oracle's connection strings.
_USER_AT_HOST = re.compile(
    r"((?<![^\s='\"])[\w.-]++(?::(?![:/])|/(?=[^/\s]{1,64}@))|:(?:thin|oci):\w++/)"
    r"[^\s@]{1,128}+(?=@(?!sha256:)[\w(/])"
)
_SCHEME = re.compile(
    r"(\b(?:[Bb]earer|BEARER|Basic(?= \S{0,200}[A-Z0-9=]))[ +]++)(?!tokens?\b)[\w.~+/=-]{4,}"
)
# A name, the quote that closes it, a sign, and the space before the value.
_ASSIGNMENT = re.compile(
    r"(?<![\w.-])([\w.-]++)(\\?['\"]\]?|\])?( ?=>|\s{0,4}=(?!=)| ?:(?![:/])|%3[Dd])(\s{0,4})"
)
_WHOLE_ASSIGNMENT = re.compile(r"([\w.-]++)=(.+)", re.DOTALL)
# A value goes on past `,`, `;` and `&`, unless another setting starts there.
_VALUE = re.compile(
    rf"""[bf]?(?:{_QUOTED})|\\"(?:[^\\]|\\(?!"))*+(?:\\")?|\[[^\]]*+\]?|\{{[^}}]*+\}}?"""
    r"""|(?:(?![,;&][\w. -]{1,40}=[^=]|['"`][,;)}\]]*+(?:\s|$))\S)++"""
)
_HEADER_VALUE = re.compile(r"(?:(?! -| \w+://)[^'\"`\n])++")
_AFTER_ARTICLE = re.compile(r"\b(?:the|an?|its|this|that|no|your|'s) $", re.IGNORECASE)
_APPLICATION_OR_PORT = re.compile(r"(?:app|application|main|create_app|\d{1,5})(?![\w@!#$%])")
# In a name, as in `worker-token-hunter2`.
_JOINED = re.compile(
    r"((?:passw(?:or)?d|secret|token|api_?key)[-_/])(?=[a-z]{0,40}\d)(?=\d{0,40}[a-z])[a-z\d]{6,}", re.I
)
# In XML, and OAuth's `code`, which elsewhere is an ordinary name.
_TAGGED = re.compile(r"(<(?:password|secret|token|apikey)>|[?&]code=(?=[^&\s]{8}))[^<&\s'\"]+", re.IGNORECASE)
_LITERAL = re.compile(rf"{_QUOTED}|#.*")
# As in `token = `, `"token": ` and `get("TOKEN", `.
_NAME_BEFORE_LITERAL = re.compile(
    r"""(?<!\w)(\w[\w-]*+)(?:['"]\]?|: ?\w+)? ?(?:==?|:|(?<=['"]),) ?[(\[]?[bfr]?$"""
)


@lru_cache(maxsize=8192)
def mask(text: str, *, keep_ids: bool = False) -> str:
    """For any free text. `keep_ids` keeps random strings of one case, such as hashes."""
    text = _hide_in_urls(_PEM.sub(rf"\1{MASK}", text))
    text = _TAGGED.sub(rf"\1{MASK}", _hide_assigned(_hide_after_flags(text)))
    text = hide_random(_SCHEME.sub(rf"\1{MASK}", text), keep_ids=keep_ids)
    return _JOINED.sub(rf"\1{MASK}", text)


def mask_command(arguments: Sequence[str]) -> str:
    return _mask_command(tuple(arguments[:_MAX_COMMAND_LENGTH]))


# Cached because the workers of a service share one command line, which every listing masks again.
@lru_cache(maxsize=256)
def _mask_command(arguments: tuple[str, ...]) -> str:
    words = [shorten(argument, _MAX_READ_LENGTH) for argument in arguments]
    hidden = dict(secret_words(words))
    shown: list[str] = []
    length = 0
    for index, word in enumerate(words):
        whole = _WHOLE_ASSIGNMENT.fullmatch(word)
        if index in hidden:
            word = word[: hidden[index]] + MASK
        elif whole and secrecy(whole[1]) and not is_harmless(whole[1], whole[2]):
            word = f"{whole[1]}={MASK}"
        elif " " in word:
            word = mask(word)
        shown.append(word)
        length += len(word) + 1
        if length > _MAX_READ_LENGTH:
            break
    return shorten(mask(" ".join(shown)), _MAX_COMMAND_LENGTH)


@lru_cache(maxsize=32768)
def mask_symbol(name: str) -> str:
    """For the name of a function, a type or a holder, in which `app.secret: str` has no value to hide."""
    # A mangled C++ or Rust name looks random.
    return name if name.startswith(("_Z", "_R")) else hide_random(_hide_in_urls(name))


@lru_cache(maxsize=8192)
def mask_file(path: str) -> str:
    """Folders often have random names, and the analysis needs them."""
    return hide_known_keys(_hide_in_urls(path)) if "://" in path else hide_known_keys(path)


def mask_label(key: str, value: str) -> str:
    """Labels are there to identify a process, so ids stay."""
    is_secret = secrecy(key) > Secrecy.WEAK and not is_harmless(key, value)
    return MASK if is_secret else mask(value, keep_ids=True)


def mask_code(code: str, variable: str = "") -> str:
    """For a line of source, or the value of a `variable`. Only strings and comments can hold a secret."""
    is_secret = secrecy(variable) > Secrecy.WEAK

    def masked(literal: re.Match[str]) -> str:
        quote, body = literal[0][0], literal[0][1:]
        end = quote if body.endswith(quote) else ""
        body = body.removesuffix(end)
        name = _NAME_BEFORE_LITERAL.search(code, max(literal.start() - 60, 0), literal.start())
        is_named = is_secret or (name and secrecy(name[1]) > Secrecy.WEAK)
        return quote + (MASK if is_named and body and quote != "#" else mask(body)) + end

    return _LITERAL.sub(masked, code)


def mask_names(names: Sequence[str]) -> list[str]:
    """Names that differed still do: a later one that would look the same gets a number."""
    shown = {name: mask(name) for name in names}
    uses = {masked: 1 for name, masked in shown.items() if name == masked}
    for name, masked in shown.items():
        if name != masked:
            uses[masked] = uses.get(masked, 0) + 1
            shown[name] = masked if uses[masked] == 1 else f"{masked} ({uses[masked]})"
    return [shown[name] for name in names]


def as_shown(text: str, *, keep_ids: bool = False) -> str:
    """What to look for in masked text. Only random strings are translated, since none can be guessed."""
    masked = mask(text, keep_ids=keep_ids)
    return masked if masked.count(MASK) == masked.count(HASHED) else text


def _hide_in_urls(text: str) -> str:
    def masked(url: re.Match[str]) -> str:
        # The password runs to the last @, because passwords often contain an unescaped @ or /.
        credentials, at, rest = url[0].rpartition("@")
        user, colon, _ = credentials.partition(":")
        if at and colon and "/" not in user:
            start = f"{hide_random(user)}:{MASK}@"
        elif at and "/" not in credentials:
            start = f"{MASK}@"
        else:
            start, rest = "", _CUT_PASSWORD.sub(rf"\1{MASK}", url[0])
        # A list can have further URLs.
        first, *others = rest.split("://")
        return start + "://".join(_HOOK.sub(rf"\1{MASK}", each) for each in (first, *others))

    text = _URL.sub(masked, text)
    return _USER_AT_HOST.sub(rf"\1{MASK}", text) if "@" in text else text


def _hide_after_flags(text: str, *, in_quotes: bool = False) -> str:
    """A process title is one argument, with its flags and values inside."""
    found = [word for word in _WORD.finditer(text) if word[0]]
    hidden = dict(secret_words([word[0] for word in found]))
    shown, position = [], 0
    for index, word in enumerate(found):
        if index in hidden:
            shown += [text[position : word.start() + hidden[index]], MASK]
        elif word[0][0] in "'\"" and not in_quotes:
            inside = _hide_after_flags(word[0][1:], in_quotes=True)
            shown += [text[position : word.start() + 1], inside]
        else:
            continue
        position = word.end()
    return "".join(shown) + text[position:]


def _hide_assigned(text: str) -> str:
    shown, position = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() >= position and secrecy(found[1]) and (value := _secret_value(text, found)):
            quote = value[0][0] if value[0][0] in "'\"" else ""
            shown += [text[position : value.start()], quote + MASK + quote]
            position = value.end()
    return "".join(shown) + text[position:]


def _secret_value(text: str, assignment: re.Match[str]) -> re.Match[str] | None:
    name, quote, sign, space = assignment.groups()
    start, pattern = assignment.end(), _VALUE
    if text.startswith(MASK, start) or (space and sign == "=" and text.startswith("-", start)):
        return None
    if sign == ":" and not quote:
        is_prose = space and _AFTER_ARTICLE.search(text, max(assignment.start() - 6, 0), assignment.start())
        # As in `gunicorn shop.auth:app` and `auth:8080`.
        if is_prose or (not space and _APPLICATION_OR_PORT.match(text, start)):
            return None
        if name.lower().endswith(("authorization", "cookie")) and not text.startswith(("'", '"'), start):
            pattern = _HEADER_VALUE
    value = pattern.match(text, start)
    return value if value and not is_harmless(name, value[0]) else None
