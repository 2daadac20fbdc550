"""Turns a native function's symbol into the name that its author would know."""

import re
from contextlib import suppress

try:
    from pycxxfilt import demangle
except ImportError:
    # A probe that was sent to a host lacks it. The command line then names those frames.
    demangle = None  # type: ignore[assignment]

# What a compiler adds to the name of a function's part or copy, and a symbol's version.
_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias|warm|_omp_fn)\b.*|\.\d+|@.*)$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"\$(?:u([0-9a-f]{2})|(\w{1,2}))\$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ",", "SP": "@"}
_TOKEN = re.compile(
    r"operator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete))|->|\[abi:\w+\]|[<>()]|\w+|[^\w<>()]"
)
# In Rust, `<Type as Trait>` and `<impl Trait for Type>` stand for the type.
_RUST_TYPE = re.compile(r"(?:impl (?:.* for )?)?(?:&|mut |dyn )*(\S*)")
_QUALIFIERS = re.compile(r" (const|volatile|&&?)(?=::| |$)")
_CYTHON = re.compile(r"(?:__pyx_fuse(?:_\d+)+)?__pyx_(?:fuse(?:_\d+)+__pyx_)?(p[wf]|f|gb)_(.*)")
_MYPYC = re.compile(r"CPy(?:Def|Py)_(.*)")


def readable_name(symbol: str) -> str:
    """Without parameters and template arguments, so that a function's variants add up."""
    symbol = _SUFFIX.sub("", symbol)
    if symbol.startswith(("_Z", "_R")) and demangle is not None:
        with suppress(ValueError):
            symbol = _shortened(_unescaped(demangle(symbol) or symbol))
    if found := _CYTHON.fullmatch(symbol):
        return _cython_name(found[2], is_numbered=found[1] != "f")
    if found := _MYPYC.fullmatch(symbol):
        return re.sub(r"(?<=[^_]__)___|(?<=[^_])___", ".", found[1])
    return symbol


def _unescaped(name: str) -> str:
    """Rust's older scheme is C++'s, with escapes and a hash."""
    if not _RUST_HASH.search(name):
        return name
    name = re.sub(r"(^|::)_\$", r"\1$", _RUST_HASH.sub("", name)).replace("..", "::")
    return _RUST_ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _RUST_SIGNS.get(m[2], m[0]), name)


def _shortened(name: str) -> str:
    levels = [""]
    for token in _TOKEN.findall(name):
        if token in ("<", "("):
            levels.append("")
        elif token in (">", ")") and len(levels) > 1:
            inner = levels.pop()
            if token == ">" and (not levels[-1] or inner.startswith("impl ")):
                levels[-1] += _RUST_TYPE.findall(inner)[0]
        elif not token.startswith("[abi:"):
            levels[-1] += token.replace(" ", "\0") if token.startswith("operator") else token
    # What is before the last space is the type of the result.
    short = _QUALIFIERS.sub("", levels[0]).strip().rpartition(" ")[2]
    return re.sub(":{3,}", "::", short).strip(":").replace("\0", " ") or name


def _cython_name(text: str, *, is_numbered: bool) -> str:
    """Each enclosing module and class has its length in front. A `def` has a serial number instead."""
    scopes: list[str] = []
    while found := re.match(r"(\d+)", text):
        end = found.end() + int(found[1])
        # A serial number can look like a length, but the last scope of a method is a class.
        is_serial = is_numbered and scopes and scopes[-1].lstrip("_")[:1].isupper()
        if is_serial or text[end : end + 1] != "_" or end + 1 >= len(text):
            break
        scopes.append(text[found.end() : end])
        text = text[end + 1 :]
    return ".".join([*scopes, text.lstrip("0123456789") if is_numbered else text])
