"""The mask, for each kind of text. Masking a masked text changes nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleetprof.common.masking.flags import is_harmless, is_like_password, secret_words
from fleetprof.common.masking.names import SURE_NAME, Secrecy, is_password, may_name_a_part, secrecy
from fleetprof.common.masking.patterns import compile_pattern
from fleetprof.common.masking.random_strings import HASHED, MASK, hide_known_keys, hide_random
from fleetprof.common.text import shorten

_MAX_COMMAND_LENGTH = 2000
# How much of one argument is read. The rest could be shown only if most of this part were masked.
_MAX_READ_LENGTH = 4 * _MAX_COMMAND_LENGTH

# The closing quote may have been cut off.
_QUOTED = r"""'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?"""
_WORD = compile_pattern(rf"(?:(?<=\s)(?:{_QUOTED}))?\S*")
_PEM = compile_pattern(r"(-----BEGIN [A-Z ]{0,30}(?:KEY|KEY BLOCK)-----).*?(?=-----END|\Z)", re.DOTALL)
_URL = compile_pattern(r"(?<=://)[^\s`]+")
_HOOK = compile_pattern(
    r"^((?:hooks?\.|hc-ping\.)[^/]*+/|[^?]*?/(?:web)?hook\w{0,3}/|api\.telegram\.org/)[^'\",)]+",
    re.IGNORECASE,
)
# A URL that was shortened before its @.
_CUT_PASSWORD = compile_pattern(r"^([\w.-]*+:)(?!\d)[^/]+(?=…)")
# Without a scheme, as in Go's and Oracle's connection strings.
_USER_AT_HOST = compile_pattern(
    r"((?<![^\s='\"])[\w.-]++(?::(?![:/])|/(?=[^/\s]{1,64}@))|:(?:thin|oci):\w++/)"
    r"[^\s@]{1,128}+(?=@(?!sha256:)[\w(/])"
)
_SCHEME = compile_pattern(
    r"(\b(?:(?i:bearer)|Basic(?= \S{0,200}[A-Z0-9=]))[ +]++)(?!tokens?\b)[\w.~+/=-]{4,}"
)
# A name, the quote that closes it, a sign, and the space before the value.
_ASSIGNMENT = compile_pattern(
    r"(?<![\w.-])([\w.-]++)(\\{0,7}['\"]\]?|\])?( ?=>|\s{0,16}=| {0,16}:(?!//)|%3[Dd])(\s{0,16})"
)
_WHOLE_ASSIGNMENT = compile_pattern(r"([\w.-]++)=(.+)", re.DOTALL)
# A value goes on past `,`, `;` and `&`, unless another setting starts there.
_VALUE = compile_pattern(
    rf"""[bf]?(?:{_QUOTED})|\\{{1,7}}"(?:[^\\]|\\{{1,7}}+(?!"))*+(?:\\{{1,7}}")?|\[[^\]]*+\]?|\{{[^}}]*+\}}?"""
    r"""|(?:(?![,;&][\w. -]{1,40}=[^=]|['"`][,;)}\]]*+(?:\s|$))\S)++"""
)
# Seldom a value: `jwt==2.8`, `auth::Client`, `secret:/run/secret`, or `TOKEN= -v`.
_DOUBTFUL = compile_pattern(r"(?<==)=|(?<=:)[:/]|(?<== )-")
_ODD_PASSWORD = compile_pattern(r"[A-Za-z]{1,40}\d[^\s/]{0,40}+(?!\S)")
_HEADER_VALUE = compile_pattern(r"(?:(?! -| \w+://)[^'\"`\n])++")
_AFTER_ARTICLE = compile_pattern(r"\b(?:the|an?|its|this|that|no|your|'s) $", re.IGNORECASE)
_PORT = compile_pattern(r"\d{1,5}(?![\w@!#$%])")
# As in `shop.auth:app` and `session:create()`.
_MODULE_AND_ATTRIBUTE = compile_pattern(
    r"(?<![^\s\[=`'\"])[a-z_][a-z\d_.]*+:([A-Za-z_][\w.]*+)(?=[\s(\]`'\"]|$)"
)
_APPLICATION = compile_pattern(
    r"(?:[a-z]+_)?(?:app|application|main|[aw]sgi|api|server|handler|factory|cli|celery)"
)
_SERVER = compile_pattern(
    r"(?:guni|uvi|hyper)corn|daphne|granian|waitress|uwsgi|flask|celery|dramatiq|taskiq"
)
_ENDS_SURE = compile_pattern(rf"{SURE_NAME}$")
# In XML, and OAuth's `code`, which elsewhere is an ordinary name.
_TAGGED = compile_pattern(
    r"(<(?:password|secret|token|apikey)>|[?&]code=(?=[^&\s]{8}))[^<&\s'\"]+", re.IGNORECASE
)


@lru_cache(maxsize=8192)
def mask(text: str, *, keep_ids: bool = False) -> str:
    """For any free text. `keep_ids` keeps random strings of one case, such as hashes."""
    text = _hide_in_urls(_PEM.sub(rf"\1{MASK}", text))
    text = _TAGGED.sub(rf"\1{MASK}", _hide_assigned(_hide_after_flags(text)))
    return hide_random(_SCHEME.sub(rf"\1{MASK}", text), keep_ids=keep_ids)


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
    is_server = bool(_SERVER.search(text))
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < position or not secrecy(found[1]) or _is_module(text, found, is_server):
            continue
        if value := _secret_value(text, found):
            quote = value[0][0] if value[0][0] in "'\"" else ""
            shown += [text[position : value.start()], quote + MASK + quote]
            position = value.end()
    return "".join(shown) + text[position:]


def _is_module(text: str, assignment: re.Match[str], is_server: bool) -> bool:
    """`accounts.login:wsgi` has the form of `token:hunter2`, so more evidence is needed."""
    name, start = assignment[1], assignment.start()
    if not (found := _MODULE_AND_ATTRIBUTE.match(text, start)):
        return False
    if _APPLICATION.fullmatch(found[1]):
        return True
    if text[max(start - 12, 0) : start].rstrip(" ='\"").endswith(("-H", "--header")):
        return False
    if _ENDS_SURE.search(name[-20:]) or is_password(name):
        return is_server and not is_like_password(found[1])
    is_weak = secrecy(name.rpartition(".")[2]) <= Secrecy.WEAK
    return is_server or (is_weak and not is_like_password(found[1]))


def _secret_value(text: str, assignment: re.Match[str]) -> re.Match[str] | None:
    name, quote, sign, space = assignment.group(1, 2, 3, 4)
    start, pattern = assignment.end(), _VALUE
    if text.startswith(MASK, start):
        return None
    if _DOUBTFUL.match(text, start) and not _ODD_PASSWORD.match(text, start + 1):
        return None
    if sign == ":" and not quote:
        before = max(assignment.start() - 6, 0), assignment.start()
        is_prose = bool(space and (may_name_a_part(name) or _AFTER_ARTICLE.search(text, *before)))
        if is_prose and not ((word := _VALUE.match(text, start)) and is_like_password(word[0])):
            return None
        # As in `auth:8080`.
        if not space and _PORT.match(text, start) and not is_password(name):
            return None
        if name.lower().endswith(("authorization", "cookie")) and not text.startswith(("'", '"'), start):
            pattern = _HEADER_VALUE
    value = pattern.match(text, start)
    return value if value and not is_harmless(name, value[0]) else None
