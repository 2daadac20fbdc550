"""Hides secrets that have no name: keys of a known shape, and long random strings.

Each becomes `***~` and a short hash. So names that differed still differ, and a selector that has the whole
string still finds it. The hash helps nobody to guess a string that is this long and random.
"""

import hashlib
import re
from itertools import groupby, pairwise

from fleetprof.common.masking.patterns import compile_pattern

MASK = "***"
HASHED = MASK + "~"

_KNOWN_KEY = compile_pattern(
    r"(?<![A-Za-z0-9])(?:eyJ[\w-]{8,}+(?:\.[\w-]*+){0,4}|(?:AKIA|ASIA)[A-Z0-9]{16}|SG\.[\w-]{16,}+[\w.-]*+"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|[sr]k_(?:live|test)_|whsec_|AIza|ya29\.|hv[sb]\.|dop_v1_"
    r"|shpat_|sk-(?:proj|ant|live|test)-|pypi-Ag)[\w-]{10,}+"
    # Ordinary names also start like this, as `hf_hub_download` does.
    r"|(?:sk-|hf_|npm_|dapi|fp_)(?=[a-z]{0,40}[A-Z0-9])[A-Za-z0-9]{16}[\w-]*+)",
    re.ASCII,
)
_LONG_WORD = compile_pattern(r"\S{16,}")
_RUN = compile_pattern(r"[A-Za-z0-9_+/-]{16,}+(?:==?(?![^\s'\",;&)]))?")
_PIECE = compile_pattern(r"[A-Za-z0-9]+")
_HEX = compile_pattern(r"(?:0x)?(?:[0-9a-f]{20,}|[0-9A-F]{20,})")
# Also `uuid4().hex`, by its version and variant. One random key of 32 hex digits in 64 looks the same.
_UUID = compile_pattern(
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|(?<![^\W_])[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}(?![^\W_])"
)
_AFTER_ID_NAME = compile_pattern(
    r"(?:(?<![a-z])(?:id|uuid|run|job|task|commit|sha\d*|md5|rev|revision|ref|hash|digest|checksum|version|build"
    r"|release|trace|container|docker|containerd|snapshot)s?|_id)[-_=:/ \"']{1,4}$",
    re.IGNORECASE,
)
_FILE_PATH = compile_pattern(
    r"(?:^|[=:(`'\"])/(?:app|data|etc|home|mnt|nix|opt|proc|root|run|scratch|srv|sys|tmp|usr|var)/"
    r"|/[^/]{1,200}\.[a-z]{1,5}$"
)
# The 270 commonest pairs of letters in the words of Python's standard library, by their first letter.
_FOLLOWERS = (
    "a:bcdgiklmnprstuvwxy b:aceijlorsuy c:acehiklorstu d:adeilorsu e:abcdefgilmnopqrstvwxy f:aefilorstu "
    "g:aehilnorsu h:aeiort i:abcdefglmnoprstvxz k:eis l:adeilopstuy m:abeimopsu n:acdefgiklnopstuv "
    "o:abcdfgiklmnoprstuvw p:aeiloprstuy q:u r:acdefgiklmnoprstuy s:acehiklmopstuy t:acdefhilmoprstuy "
    "u:abcdefgilmnprst v:aei w:aehinors x:ceipt y:inpst z:e "
)
_LETTER_PAIRS = [row[0] + second for row in _FOLLOWERS.split() for second in row[2:]]
_ORDINARY_PAIRS = frozenset(
    [(pair[0], pair[1]) for each in _LETTER_PAIRS for pair in (each, each.upper(), each.capitalize())]
    + [(first, second) for first in "0123456789" for second in "0123456789"]
)
# The share of ordinary pairs is about 0.25 in base64, 0.4 in random letters, and over 0.7 in names.
_RANDOM_BELOW, _RANDOM_LETTERS_BELOW, _WORD_FROM = 0.55, 0.65, 0.75
# Fewer distinct characters are padding or a pattern.
_MIN_VARIETY = 7


def hide_known_keys(text: str) -> str:
    return _KNOWN_KEY.sub(lambda found: _hashed(found[0]), text)


def hide_random(text: str, *, keep_ids: bool = False) -> str:
    """An id has one case, as a git hash has. It stays in a file's path, or after a name like `run`."""

    def in_word(word: re.Match[str]) -> str:
        is_url = "://" in word[0]
        keeps = keep_ids or (not is_url and bool(_FILE_PATH.search(word[0])))

        def in_run(run: re.Match[str]) -> str:
            shown, position = [], 0
            for start, end in _random_spans(run[0], hide_uuids=is_url and not keeps):
                found, at = run[0][start:end], word.start() + run.start() + start
                is_id = found.islower() or found.isupper() or found.isdigit()
                if not (is_id and (keeps or _AFTER_ID_NAME.search(text, max(at - 16, 0), at))):
                    shown += [run[0][position:start], _hashed(found)]
                    position = end
            return "".join(shown) + run[0][position:]

        return _RUN.sub(in_run, word[0])

    return _LONG_WORD.sub(in_word, hide_known_keys(text))


def _random_spans(run: str, *, hide_uuids: bool) -> list[tuple[int, int]]:
    spans = [found.span() for found in _UUID.finditer(run)] if hide_uuids else []
    rest = _UUID.sub(lambda found: " " * len(found[0]), run)
    # Base64 has separators of its own, so neighbours that aren't words are judged together.
    for kind, group in groupby(re.finditer(r"[A-Za-z0-9]+| +", rest), lambda piece: _kind(piece[0])):
        pieces = list(group)
        if kind == "hex":
            spans += [piece.span() for piece in pieces]
        elif kind == "other" and _is_random([piece[0] for piece in pieces]):
            start, end = pieces[0].start(), pieces[-1].end()
            spans.append((start, end if _PIECE.search(run, end) else len(run)))
    return sorted(spans)


def _kind(piece: str) -> str:
    if _HEX.fullmatch(piece):
        is_plain = (piece.isdigit() and len(piece) < 32) or len(set(piece)) < _MIN_VARIETY
        return "word" if is_plain else "hex"
    is_word = len(piece) > 2 and piece.isalpha() and _ordinary_share([piece]) >= _WORD_FROM
    return "word" if is_word or piece.isspace() else "other"


def _is_random(pieces: list[str]) -> bool:
    text, longest = "".join(pieces), max(map(len, pieces))
    if text.islower() or text.isupper():
        # The random parts of a pod's name are shorter.
        is_long = longest >= 20
    else:
        is_long = longest >= 8 and len(text) >= (20 if text.isalpha() else 16)
    limit = _RANDOM_LETTERS_BELOW if text.isalpha() and text.islower() else _RANDOM_BELOW
    return is_long and len(set(text)) >= _MIN_VARIETY and _ordinary_share(pieces) < limit


def _ordinary_share(pieces: list[str]) -> float:
    pairs = [pair in _ORDINARY_PAIRS for piece in pieces for pair in pairwise(piece)]
    return sum(pairs) / len(pairs)


def _hashed(secret: str) -> str:
    return HASHED + hashlib.sha256(secret.encode()).hexdigest()[:8]
